// The libFuzzer target for the click model's reader. Any text must either give whole lines, with labels of 0 or 1 and
// finite counts, or throw std::runtime_error.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <sstream>
#include <stdexcept>
#include <string>

#include "../../examples/click_model/reader.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  std::istringstream stream(std::string(reinterpret_cast<const char*>(data), size));
  click_model::Reader reader(stream);
  for (click_model::Batch batch = reader.read(3); batch.size() > 0; batch = reader.read(3)) {
    if (batch.labels.size() != (reader.has_labels() ? batch.size() : 0)) std::abort();
    if (batch.counts.size() != batch.size() * click_model::count_columns) std::abort();
    if (!std::ranges::all_of(batch.labels, [](float label) { return label == 0 || label == 1; })) std::abort();
    if (!std::ranges::all_of(batch.counts, [](float count) { return std::isfinite(count); })) std::abort();
  }
  return 0;
} catch (const std::runtime_error&) {
  return 0;
}
