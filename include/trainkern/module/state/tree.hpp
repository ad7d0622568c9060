#pragma once

#include "trainkern/module/module.hpp"

namespace trainkern::detail {

/// All that a tree saves: parameters, Saved members, and what save_state() adds.
struct ModuleState {
  static void save(const Module& root, const StateWriter& writer) {
    const auto listing = Listing::of(root);
    for (const auto& entry : listing->parameters) entry.parameter->save(writer.under(listing->path_of(entry)));
    for (const auto& entry : listing->states) entry.member->save(writer.under(entry.path));
    for (const auto& entry : listing->modules) {
      StateWriter own = writer.under(entry.path);
      entry.module->save_state(own);
    }
  }

  static void load(Module& root, const StateReader& reader) {
    const auto listing = Listing::of(root);
    for (const auto& entry : listing->parameters) entry.parameter->load(reader.under(listing->path_of(entry)));
    for (const auto& entry : listing->states) entry.member->load(reader.under(entry.path));
    for (const auto& entry : listing->modules) {
      StateReader own = reader.under(entry.path);
      entry.module->load_state(own);
    }
  }
};

}  // namespace trainkern::detail
