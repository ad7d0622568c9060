#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <string>
#include <vector>

#include "trainkern/module/listing.hpp"

namespace trainkern::detail {

inline std::string with_thousands(Index count) {
  std::string digits = std::to_string(count);
  for (std::size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, 1, ',');
  return digits;
}

inline std::string summarize(const Listing& listing) {
  constexpr std::size_t count_column = 3;
  std::vector<std::array<std::string, 5>> lines{{"path", "type", "shape", "count", ""}};
  Index total = 0, trainable = 0;
  for (const auto& entry : listing.parameters) {
    const AnyParameter* const parameter = entry.parameter;
    const Shape shape = parameter->shape();
    const Index count = element_count(shape);
    total += count;
    if (parameter->trainable()) trainable += count;
    lines.push_back({listing.path_of(entry), std::string(info_of(entry.dtype).name), shape_text(shape),
                     with_thousands(count), parameter->trainable() ? "" : "  frozen"});
  }

  std::array<std::size_t, count_column + 1> widths{};
  for (const auto& line : lines)
    for (std::size_t c = 0; c < widths.size(); ++c) widths[c] = std::max(widths[c], line[c].size());

  std::string text;
  for (const auto& line : lines) {
    for (std::size_t c = 0; c < count_column; ++c) text.append(line[c]).append(widths[c] - line[c].size() + 2, ' ');
    text.append(widths[count_column] - line[count_column].size(), ' ').append(line[count_column]);
    text.append(line.back()).append("\n");
  }
  return text + with_thousands(total) + " values, " + with_thousands(trainable) + " trainable\n";
}

}  // namespace trainkern::detail
