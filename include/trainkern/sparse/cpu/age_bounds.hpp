#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <utility>

#include "trainkern/core/buffer.hpp"
#include "trainkern/simd/cache.hpp"

namespace trainkern::detail {

/// A key's place in the order of eviction: the least recently touched first, and of equals the smallest.
struct Age {
  std::int64_t step, key;

  bool operator==(const Age&) const = default;
  /// Compares (step, key) lexicographically, without a branch, which the CPU could not predict.
  bool operator<(const Age& other) const {
    return static_cast<int>(step < other.step) +
               static_cast<int>(step <= other.step) * static_cast<int>(key < other.key) >
           0;
  }
};

/// For each group of 16 rows, a lower bound on the Ages of its keys, in a tree of minima.
///
/// A step moves keys later in the order, so it leaves the bounds true and need not know of them. An eviction takes the
/// groups with the least bounds, reads their rows, and puts them back with exact ones.
class AgeBounds {
 public:
  static constexpr Index group_rows = 16;
  static constexpr std::size_t most_taken = 32;
  /// The bound of a group without keys.
  static constexpr Age none{std::numeric_limits<std::int64_t>::max(), std::numeric_limits<std::int64_t>::max()};

  /// Keys at this step come after all others. A later one counts as this, so that no key has the age `none`.
  static constexpr std::int64_t last_step = none.step - 1;

  /// Keeps the bounds. Throws Error, with nothing changed, if the memory cannot be had.
  TRAINKERN_DETAIL_NOINLINE void reserve(Index rows) {
    if (ceil_div(rows, group_rows) <= groups()) return;
    AgeBounds larger;
    for (Index size = ceil_div(rows, group_rows);; size = ceil_div(size, fan_out), ++larger.top_) {
      larger.starts_[larger.top_ + 1] = larger.starts_[larger.top_] + round_up(size, fan_out);
      if (size == 1) break;
    }
    larger.nodes_.resize_for_overwrite(larger.starts_[larger.top_ + 1]);
    larger.clear();
    for (Index group = 0; group < groups(); ++group) larger.lower(group, nodes_[group]);
    *this = std::move(larger);
  }

  void clear() {
    std::fill_n(nodes_.data(), nodes_.size(), none);
    latest_step_ = std::numeric_limits<std::int64_t>::min();
  }

  /// Makes the group's bound `age` at most.
  void lower(Index group, const Age& age) {
    if (age.step < last_step) latest_step_ = std::max(latest_step_, age.step);
    for (std::size_t level = 0; level <= top_ && age < node(level, group); ++level, group /= fan_out)
      node(level, group) = age;
  }

  [[nodiscard]] Age least() const { return nodes_.size() > 0 ? nodes_[starts_[top_]] : none; }
  /// A key that is touched at a later step than this stays within its bound.
  [[nodiscard]] std::int64_t latest_step() const { return latest_step_; }
  [[nodiscard]] Index bytes() const { return nodes_.bytes(); }

  /// Takes the groups with the least bounds, as many as fit, and returns their number. `taken` has 1 to most_taken
  /// places. The bound of a group that is taken is `none` until lower() is called.
  ///
  /// The k least groups lie below the k least nodes of each level. So it goes down a level at a time, and the cache
  /// misses of a level overlap.
  template <class = void>
  std::size_t take_least(std::span<Index> taken) {
    if (least() == none) return 0;
    std::array<Node, most_taken * fan_out> children;
    Age limit{.step = last_step, .key = none.key};
    taken[0] = 0;
    std::size_t count = 1;
    for (std::size_t level = top_; level-- > 0;) {
      std::size_t found = 0;
      for (const Index parent : taken.first(count))
        prefetch_bytes(&node(level, parent * fan_out), fan_out * size_of<Age>);
      for (const Index parent : taken.first(count)) {
        for (Index child = parent * fan_out; child < (parent + 1) * fan_out; ++child) {
          children[found] = Node{.bound = node(level, child), .number = child};
          found += limit < node(level, child) ? 0U : 1U;
        }
      }
      count = std::min(found, taken.size());
      if (count == taken.size()) {
        const auto comes_first = [](const Node& a, const Node& b) { return a.bound < b.bound; };
        std::nth_element(children.data(), children.data() + count - 1, children.data() + found, comes_first);
        limit = children[count - 1].bound;
      }
      for (std::size_t i = 0; i < count; ++i) taken[i] = children[i].number;
    }
    remove(taken.first(count));
    return count;
  }

  /// Takes the first groups whose bounds lie before `step`, as many as fit, and returns their number.
  std::size_t take_before(std::int64_t step, std::span<Index> taken) {
    std::size_t count = 0;
    if (least().step < step) take_below(top_, 0, step, taken, count);
    return count;
  }

 private:
  struct Node {
    Age bound;
    Index number;
  };

  static constexpr std::size_t fan_bits = 3;
  static constexpr Index fan_out = Index{1} << fan_bits;
  static constexpr std::size_t most_levels = 22;  // for any Index

  [[nodiscard]] Index groups() const { return nodes_.size() > 0 ? (top_ == 0 ? 1 : starts_[1]) : 0; }
  Age& node(std::size_t level, Index number) { return nodes_[starts_[level] + number]; }

  /// Sets a node to the least of its children, in two passes, neither of which needs a branch.
  void refresh(std::size_t level, Index number) {
    const std::span<const Age, fan_out> children(&node(level - 1, number * fan_out), fan_out);
    Age least = none;
    for (const Age& child : children) least.step = std::min(least.step, child.step);
    for (const Age& child : children) least.key = std::min(least.key, child.step == least.step ? child.key : none.key);
    node(level, number) = least;
  }

  template <class = void>
  void remove(std::span<Index> groups) {
    std::sort(groups.begin(), groups.end());
    for (const Index group : groups) node(0, group) = none;
    for (std::size_t level = 1; level <= top_; ++level) {
      Index refreshed = -1;
      for (const Index group : groups) {
        const Index above = group >> (fan_bits * level);
        if (std::exchange(refreshed, above) != above) refresh(level, above);
      }
    }
  }

  // NOLINTNEXTLINE(misc-no-recursion): as deep as the tree
  void take_below(std::size_t level, Index number, std::int64_t step, std::span<Index> taken, std::size_t& count) {
    if (level == 0) {
      taken[count++] = number;
      node(0, number) = none;
      return;
    }
    for (Index child = number * fan_out; child < (number + 1) * fan_out && count < taken.size(); ++child) {
      if (node(level - 1, child).step < step) take_below(level - 1, child, step, taken, count);
    }
    refresh(level, number);
  }

  Buffer<Age> nodes_;  // level after level, from the groups to the root
  std::array<Index, most_levels + 1> starts_ = {};
  std::size_t top_ = 0;
  std::int64_t latest_step_ = std::numeric_limits<std::int64_t>::min();
};

}  // namespace trainkern::detail
