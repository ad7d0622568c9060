#pragma once

#include "trainkern/module/module.hpp"
#include "trainkern/module/state/access.hpp"

namespace trainkern::detail {

/// All that a tree saves: parameters, Saved members, and what save_state() adds.
struct ModuleState {
  static void save(const Module& root, const StateWriter& writer) {
    const auto listing = Listing::of(root);
    for (const auto& entry : listing->parameters) entry.parameter->save(writer.under(listing->path_of(entry)));
    for (const auto& entry : listing->states) entry.member->save(writer.under(entry.path));
    for (const auto& entry : listing->modules) save_own(*entry.module, writer.under(entry.path));
  }

  static void load(Module& root, const StateReader& reader) {
    const auto listing = Listing::of(root);
    StateAccess::merge_paths(reader, *listing);
    for (const auto& entry : listing->parameters) entry.parameter->load(reader.under(listing->path_of(entry)));
    for (const auto& entry : listing->states) entry.member->load(reader.under(entry.path));
    for (const auto& entry : listing->modules) load_own(*entry.module, reader.under(entry.path));
  }

  static void save_own(const Module& module, StateWriter writer) { module.save_state(writer); }
  static void load_own(Module& module, StateReader reader) { module.load_state(reader); }
};

}  // namespace trainkern::detail
