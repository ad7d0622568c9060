#pragma once

// Small values, such as options, that a load must check before it commits.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

#include "trainkern/module/state/reader.hpp"
#include "trainkern/module/state/writer.hpp"

namespace trainkern::detail {

template <class T>
using StoredNumber = std::conditional_t<std::is_enum_v<T>, std::int32_t, T>;

template <class T>
TRAINKERN_DETAIL_COLD void write_setting(const StateWriter& writer, std::string_view name, T value) {
  writer.write_value(name, static_cast<StoredNumber<T>>(value));
}

/// Reads a number now, not at the commit. `value` is left alone if the file lacks it.
template <class T>
TRAINKERN_DETAIL_COLD void read_setting(const StateReader& reader, std::string_view name, T& value) {
  if (const auto stored = reader.find<StoredNumber<T>>(name, {})) value = static_cast<T>(stored->value());
}

/// The same for one that a file need not have.
template <class T>
void read_setting(const StateReader& reader, std::string_view name, std::optional<T>& value) {
  if (reader.contains(name)) read_setting(reader, name, value.emplace());
}

/// Text is a vector of bytes.
inline void write_text(const StateWriter& writer, std::string_view name, const std::string& text) {
  writer.write_rows<std::uint8_t>(name, {std::ssize(text)}, [text](Index first, Index count, std::uint8_t* out) {
    std::copy_n(text.begin() + first, count, out);
  });
}

/// Read now, not at the commit. It is empty if the file lacks it.
inline std::string read_text(const StateReader& reader, std::string_view name) {
  const auto stored = reader.find<std::uint8_t>(name, {any_size});
  if (!stored) return {};
  std::string text(static_cast<std::size_t>(stored->rows()), '\0');
  stored->read_rows(0, stored->rows(), reinterpret_cast<std::uint8_t*>(text.data()));
  return text;
}

/// The update rule that a file implies when it stores no rule name.
inline constexpr std::string_view unnamed_rule = "Adam";

/// A rule's name is stored with its options.
inline void write_rule_name(const StateWriter& options, std::string_view name) {
  if (name != unnamed_rule) write_text(options, "name", std::string(name));
}

inline std::string read_rule_name(const StateReader& options) {
  return options.contains("name") ? read_text(options, "name") : std::string(unnamed_rule);
}

/// The options of an update rule.
template <class Rule>
void write_options(const StateWriter& writer, const typename Rule::Options& options) {
  Rule::for_each_option(options, [&](std::string_view name, auto value) { write_setting(writer, name, value); });
}

/// `options` with what the file has, not yet checked.
template <class Rule>
typename Rule::Options read_options(const StateReader& reader, typename Rule::Options options) {
  Rule::for_each_option(options, [&](std::string_view name, auto& value) { read_setting(reader, name, value); });
  return options;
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

}  // namespace trainkern::detail
