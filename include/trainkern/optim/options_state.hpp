#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

#include "trainkern/module/state/reader.hpp"
#include "trainkern/sparse/adam_options.hpp"

namespace trainkern::detail {

/// Calls visit(name, field) for each option, under its name in a checkpoint.
template <class Options, class Visit>
void for_each_adam_option(Options& options, const Visit& visit) {
  visit("learning_rate", options.learning_rate);
  visit("beta1", options.beta1);
  visit("beta2", options.beta2);
  visit("epsilon", options.epsilon);
  visit("weight_decay", options.weight_decay);
  visit("bias_correction", options.bias_correction);
  visit("epsilon_mode", options.epsilon_mode);
  visit("rounding_seed", options.rounding_seed);
}

template <class T>
using StoredNumber = std::conditional_t<std::is_enum_v<T>, std::int32_t, T>;

/// Reads a number now, so that it can be checked before the commit. It is left alone if the file lacks it.
template <class T>
void read_now(const StateReader& reader, std::string_view name, T& value) {
  if (const auto stored = reader.find<StoredNumber<T>>(name, {})) value = static_cast<T>(stored->value());
}

/// Runs checks that throw, and makes their Error a fault of the load. Returns whether they passed.
template <class Checks>
bool passes(const StateReader& reader, std::string_view name, const Checks& checks) {
  try {
    checks(Check{"is refused"});
    return true;
  } catch (const Error& error) {
    reader.refuse(name, error.what());
    return false;
  }
}

inline void write_adam_options(const StateWriter& writer, const AdamOptions& options) {
  for_each_adam_option(options, [&]<class T>(std::string_view name, const T& value) {
    writer.write_value(name, static_cast<StoredNumber<T>>(value));
  });
}

/// `options` with what the file has, not yet checked.
inline AdamOptions read_adam_options(const StateReader& reader, AdamOptions options) {
  for_each_adam_option(options, [&](std::string_view name, auto& value) { read_now(reader, name, value); });
  return options;
}

}  // namespace trainkern::detail
