#pragma once

// Where in a table the ratings stand.

#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

#include "table.hpp"

namespace recommender {

struct Layout {
  std::string_view separator;
  std::size_t user = 0, item = 1, rating = 2;  // columns
  bool has_header = false;
  Row first;               // the header, or else the first rating; it sets the width of all rows
  std::vector<Row> title;  // the lines above the header
  Cursor data;             // at the first rating
};

/// Throws std::runtime_error if the text has no header and does not start with a rating.
Layout find_layout(std::string_view text);

/// A finite number with a decimal point or comma.
std::optional<float> parse_number(std::string_view text);

}  // namespace recommender
