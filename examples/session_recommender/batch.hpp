#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace session_recommender {

using Item = std::int32_t;

/// Some consecutive items of one user. Each but the last is an input, and the next is its target.
using Window = std::span<const Item>;

constexpr std::size_t most_steps = 50, batch_size = 64;

/// Windows side by side: element step * size + window. Both are -1 past a window's end.
struct Batch {
  std::vector<Item> inputs, targets;
  std::vector<Item> last_inputs;
  std::vector<int> lengths;
  std::int64_t real_steps = 0;

  explicit Batch(std::span<const Window> windows) {
    for (const Window window : windows) {
      const std::size_t steps = window.size() - 1;
      inputs.resize(std::max(inputs.size(), steps * windows.size()), -1);
      targets.resize(inputs.size(), -1);
      for (std::size_t step = 0; step < steps; ++step) {
        inputs[step * windows.size() + lengths.size()] = window[step];
        targets[step * windows.size() + lengths.size()] = window[step + 1];
      }
      last_inputs.push_back(window[steps - 1]);
      lengths.push_back(static_cast<int>(steps));
      real_steps += lengths.back();
    }
  }
};

/// The last is shorter.
inline std::vector<Batch> batches_of(std::span<const Window> windows) {
  std::vector<Batch> batches;
  for (std::size_t first = 0; first < windows.size(); first += batch_size)
    batches.emplace_back(windows.subspan(first, std::min(batch_size, windows.size() - first)));
  return batches;
}

}  // namespace session_recommender
