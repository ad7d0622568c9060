// The libFuzzer target for the recommender's reader. The input's first line is the value of --columns. Any text must
// either give finite ratings with ids that are numbered in order, or throw std::runtime_error.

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
  std::int64_t next_user = 0, next_item = 0;
  for (const recommender::Rating& rating : recommender::parse_ratings(stream, columns).rows) {
    if (!std::isfinite(rating.value) || rating.user > next_user || rating.item > next_item) std::abort();
    next_user = std::max(next_user, rating.user + 1);
    next_item = std::max(next_item, rating.item + 1);
  }
  if (next_user == 0) std::abort();
  return 0;
} catch (const std::runtime_error&) {
  return 0;
}
