#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace recommender {

struct Rating {
  std::int64_t user = 0, item = 0;
  float value = 0;

  bool operator==(const Rating&) const = default;
};

/// The ratings of a delimited text, in order.
///
/// Fields are separated by commas, tabs, semicolons, `::` or `|`. A header names the user, item and rating columns, and
/// may stand below a title; without one they are the first three. An id is any text, and is compared exactly. Users and
/// items are numbered from 0 as they first appear, so the spelling of ids changes no result.
///
/// Only titles, headers and blank rows are passed over. Whatever else is no rating, or could be read in two
/// ways, throws std::runtime_error with the line and the cause.
std::vector<Rating> parse_ratings(std::string bytes);

/// The same for a file. Messages start with its path.
std::vector<Rating> read_ratings(const std::string& path);

}  // namespace recommender
