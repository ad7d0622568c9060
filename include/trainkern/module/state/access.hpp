#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "trainkern/module/listing.hpp"

namespace trainkern::detail {

/// What the library's own modules need of a StateWriter or StateReader beyond its public face. See LoadPlan.
struct StateAccess {
  static const Omissions& omissions(const StateWriter& writer) { return writer.sink_->omits; }
  static const LoadPlan& plan(const StateReader& reader) { return *reader.plan_; }

  static void pass_over(const StateReader& reader, std::string_view name) {
    reader.plan_->pass_over(reader.full(name));
  }
  static bool skips(const StateReader& reader, std::string_view name, const Shape& shape) {
    return reader.plan_->skips(reader.full(name), shape);
  }
  static bool is_mismatched(const StateReader& reader, std::string_view name, const Shape& shape) {
    return reader.plan_->is_mismatched(reader.full(name), shape);
  }
  static StateReader of_rank(const StateReader& reader, int rank) {
    return StateReader(reader.plan_->of_rank(rank), reader.path_);
  }

  /// Lets what the listing has under several paths load from any of them.
  static void merge_paths(const StateReader& reader, const Listing& listing) {
    std::vector<SecondPath> paths;
    paths.reserve(listing.aliases.size());
    for (const auto& alias : listing.aliases) paths.push_back({.path = alias.path, .first_path = alias.first_path});
    reader.plan_->merge_paths(reader.path_, paths);
  }
};

}  // namespace trainkern::detail
