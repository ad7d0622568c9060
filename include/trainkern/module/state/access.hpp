#pragma once

// Internal access to the saved state of modules.

#include <string_view>
#include <vector>

#include "trainkern/module/module.hpp"

namespace trainkern::detail {

/// What the library's own modules need of a StateWriter or StateReader beyond its public members. See LoadPlan.
struct StateAccess {
  static const Omissions& omissions(const StateWriter& writer) { return writer.sink_->omits; }
  static const LoadPlan& plan(const StateReader& reader) { return *reader.plan_; }

  static void skip_all(const StateReader& reader, std::string_view name) { reader.plan_->skip_all(reader.full(name)); }
  static bool skips(const StateReader& reader, std::string_view name, const Shape& shape) {
    return reader.plan_->skips(reader.full(name), shape);
  }
  static bool is_mismatched(const StateReader& reader, std::string_view name, const Shape& shape) {
    return reader.plan_->is_mismatched(reader.full(name), shape);
  }
  static void track_last(const StateWriter& writer, const TrackedRows& rows) { writer.sink_->track_last(rows); }
  static void track(const StateReader& reader, std::string_view name, const TrackedRows& rows) {
    reader.plan_->track(reader.full(name), rows);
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

/// All that a tree saves: parameters, Saved members, and what save_state() adds.
struct ModuleState {
  static void save(const Module& root, const StateWriter& writer) {
    const auto listing = Listing::of(root);
    for (const auto& entry : listing->parameters) entry.parameter->save(writer.under(listing->path_of(entry)));
    save_rest(*listing, writer);
  }

  static void load(Module& root, const StateReader& reader) {
    const auto listing = Listing::of(root);
    StateAccess::merge_paths(reader, *listing);
    for (const auto& entry : listing->parameters) entry.parameter->load(reader.under(listing->path_of(entry)));
    load_rest(*listing, reader);
  }

  /// Saves all but the parameters: Saved members, and what save_state() adds.
  TRAINKERN_DETAIL_NOINLINE static void save_rest(const Listing& listing, const StateWriter& writer) {
    for (const auto& entry : listing.states) entry.member->save(writer.under(entry.path));
    for (const auto& entry : listing.modules) save_own(*entry.module, writer.under(entry.path));
  }

  static void load_rest(const Listing& listing, const StateReader& reader) {
    for (const auto& entry : listing.states) entry.member->load(reader.under(entry.path));
    for (const auto& entry : listing.modules) load_own(*entry.module, reader.under(entry.path));
  }

  /// Calls the module's protected save_state().
  static void save_own(const Module& module, StateWriter writer) { module.save_state(writer); }
  static void load_own(Module& module, StateReader reader) { module.load_state(reader); }
};

}  // namespace trainkern::detail
