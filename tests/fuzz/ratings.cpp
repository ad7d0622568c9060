// The libFuzzer target for the recommender's reader. The input's first line is the value of --columns. Any text must
// either give finite ratings and times with ids that are numbered in order, or throw std::runtime_error.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <sstream>
#include <stdexcept>
#include <string>

#include "../../examples/recommender/reader.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  std::istringstream stream(std::string(reinterpret_cast<const char*>(data), size));
  std::string columns;
  std::getline(stream, columns);
  const auto times = size % 2 == 0 ? recommender::Times::read : recommender::Times::unread;
  const recommender::Ratings ratings = recommender::parse_ratings(stream, columns, times);
  std::int64_t next_user = 0, next_item = 0;
  for (const recommender::Rating& rating : ratings.rows) {
    if (!std::isfinite(rating.value) || rating.user > next_user || rating.item > next_item) std::abort();
    next_user = std::max(next_user, rating.user + 1);
    next_item = std::max(next_item, rating.item + 1);
  }
  if (next_user == 0) std::abort();
  if (!ratings.times.empty() && ratings.times.size() != ratings.rows.size()) std::abort();
  if (!std::ranges::all_of(ratings.times, [](double time) { return std::isfinite(time); })) std::abort();
  return 0;
} catch (const std::runtime_error&) {
  return 0;
}
