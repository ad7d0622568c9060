#pragma once

// The numbers and names in a table's fields.

#include <algorithm>
#include <cctype>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "common/decimal.hpp"

namespace example {

inline bool is_digits(std::string_view text, std::size_t least, std::size_t most) {
  return text.size() >= least && text.size() <= most && text.find_first_not_of("0123456789") == std::string_view::npos;
}

inline bool has_digit(std::string_view text) { return text.find_first_of("0123456789") != std::string_view::npos; }

/// A finite number with a decimal point or comma.
template <class T = float>
std::optional<T> parse_number(std::string digits) {
  std::replace(digits.begin(), digits.end(), ',', '.');
  if (digits.starts_with('+') && !digits.starts_with("+-")) digits.erase(0, 1);
  if (digits.starts_with("\u2212")) digits.replace(0, 3, "-");  // the typographer's minus
  return parse_decimal<T>(digits);
}

/// As in 1,234.
inline bool may_group_thousands(std::string_view number) {
  const std::size_t comma = number.find(',');
  return comma != std::string_view::npos && !number.starts_with('0') && is_digits(number.substr(0, comma), 1, 3) &&
         is_digits(number.substr(comma + 1), 3, 3);
}

/// As in 1.23457E+11, which is what a spreadsheet leaves of a long id or time.
inline bool is_rounded_number(std::string_view id) {
  const std::size_t e = id.find("E+");
  return e != std::string_view::npos && is_digits(id.substr(e + 2), 2, 2) && parse_number(std::string(id.substr(0, e)));
}

/// A field in quotes, cut to fit a message.
inline std::string shown(std::string_view field) {
  constexpr std::size_t longest = 40;
  return std::string("'").append(field.substr(0, longest)).append(field.size() > longest ? "...'" : "'");
}

/// "User ID", "user_id:token" and "userId (hashed)" all give "userid".
inline std::string plain_name(std::string_view field) {
  std::string name;
  for (const char c : field.substr(0, field.find_first_of("([:"))) {
    const auto byte = static_cast<unsigned char>(c);
    if (std::isalnum(byte) != 0 || byte >= 0x80) name += static_cast<char>(std::tolower(byte));
  }
  return name;
}

}  // namespace example
