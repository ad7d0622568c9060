#pragma once

#include <cerrno>
#include <concepts>
#include <cstdlib>
#include <optional>
#include <string>

namespace example {

/// The finite number that all of the text spells, as in -1.5e3. std::from_chars has no reals before libc++ 20.
template <std::floating_point T>
std::optional<T> parse_decimal(const std::string& text) {
  if (text.empty() || text.front() == '+' || text.find_first_not_of("0123456789.eE+-") != std::string::npos) return {};
  char* end = nullptr;
  errno = 0;
  T value = 0;
  if constexpr (std::same_as<T, float>) {
    value = std::strtof(text.c_str(), &end);
  } else {
    value = std::strtod(text.c_str(), &end);
  }
  if (errno != 0 || *end != '\0') return {};
  return value;
}

}  // namespace example
