#pragma once

// What a checkpoint holds of an Adam.

#include <cstdint>
#include <memory>
#include <string>
#include <tuple>
#include <utility>

#include "trainkern/optim/adam.hpp"
#include "trainkern/optim/options_state.hpp"

namespace trainkern::detail {

struct AdamState {
  /// Every parameter has a step_count; its slots follow only if that is above 0.
  static void save(const Adam& adam, const StateWriter& settings, const StateWriter& slots) {
    write_adam_options(settings, adam.options());
    adam.module().for_each_parameter([&]<class T>(const std::string& path, const Parameter<T>& parameter) {
      const StateWriter writer = slots.under(path);
      writer.write_value("step_count", adam.step_count(parameter));
      if (adam.step_count(parameter) == 0) return;
      const ParameterSlots& own = adam.slots_.at(Adam::key_of(parameter));
      writer.write("momentum", own.of<T>().momentum());
      writer.write("velocity", own.of<T>().velocity());
      if (!own.dense)
        writer.write("row_counts", VectorView<const std::int64_t>(own.of<T>().counts.data(), parameter.rows()));
    });
  }

  static void load(Adam& adam, const StateReader& settings, const StateReader& slots) {
    const AdamOptions options = read_adam_options(settings, adam.options());
    if (passes(settings, "", [&](const Check& check) { checked(check, options); }))
      settings.on_commit([&adam, options] { adam.set_options(options); });

    // Slots that are there are overwritten in place; those that are not wait here for the commit.
    const auto fresh = std::make_shared<Adam::SlotMap>();
    adam.module().for_each_parameter([&]<class T>(const std::string& path, const Parameter<T>& parameter) {
      const StateReader reader = slots.under(path);
      const auto stored_count = reader.find<std::int64_t>("step_count", {});
      if (!stored_count) return;
      const std::int64_t count = stored_count->value();
      const void* const key = Adam::key_of(parameter);
      if (count < 0) return reader.refuse("step_count", "is negative");
      if (count == 0) return reader.on_commit([&adam, key] { adam.slots_.erase(key); });

      ParameterSlots& own =
          (adam.slots_.contains(key) ? adam.slots_ : *fresh).try_emplace(key, parameter).first->second;
      const AdamTable<T> table = own.of<T>().beside(MatrixView<T>());
      const bool dense = !reader.contains("row_counts");
      reader.read("momentum", table.momentum);
      reader.read("velocity", table.velocity);
      if (!dense) reader.read("row_counts", table.counts);
      reader.on_commit([&own, count, dense] { std::tie(own.step_count, own.dense) = std::pair(count, dense); });
    });
    slots.on_commit([&adam, fresh] { adam.slots_.merge(*fresh); });
  }
};

}  // namespace trainkern::detail
