#pragma once

#include <cstdint>
#include <istream>
#include <string>
#include <vector>

namespace recommender {

struct Rating {
  std::int64_t user = 0, item = 0;
  float value = 0;

  bool operator==(const Rating&) const = default;
};

struct Ratings {
  std::vector<Rating> rows;
  std::string columns = {};             ///< Which were taken, in words.
  std::vector<std::string> items = {};  ///< The id in the file of each item.
  std::vector<double> times = {};       ///< One for each row, if they were asked for and the table has them.
};

/// Who reads the times wants the order of events, and also takes a log without ratings. Each event there is a 1.
enum class Times { unread, read };

/// The ratings of a delimited text, in order. docs/examples.md has the rules.
///
/// `columns` is empty, or names those of the user, the item and the rating, as in "1,2,5", and then that of the times
/// if those are read. A log's leave out the rating. Users and items are numbered as they first appear. What is no
/// rating, or could be read in two ways, throws std::runtime_error with its line.
Ratings parse_ratings(std::istream& stream, const std::string& columns = {}, Times times = Times::unread);

/// The same for a file. Messages start with its path.
Ratings read_ratings(const std::string& path, const std::string& columns, Times times = Times::unread);

}  // namespace recommender
