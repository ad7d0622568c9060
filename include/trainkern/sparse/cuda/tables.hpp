#pragma once

// How kernels find the table of a bag, of an id or of a sorted key. Each is written once, for OneTable and ManyTables.
//
// The rows of all tables are numbered end to end, and such a number is a key. So one sort merges the ids of all.

#include <cstdint>

#include "trainkern/rules/rule.hpp"
#include "trainkern/simd/cuda/fragment.hpp"

namespace trainkern::detail::gpu {

/// What kernels know of a table. The slots that its rule does not keep are absent.
template <class T>
struct Table {
  MatrixView<T> weights;
  MatrixView<float> slots[max_slots] = {};
  std::int64_t* counts = nullptr;

  // These are set only for one of ManyTables.
  Index number = -1;
  Index first_key = 0;
  Index first_col = 0;              // in out and d_out
  std::uint64_t rounding_salt = 0;  // so that no two tables round with the same noise

  /// A launch covers the widest table. This is the part of its place that this table has, which may be empty.
  [[nodiscard]] __device__ Place own_part(Place at) const {
    const Index count = min_of<Index>(at.count, max_of<Index>(weights.cols() - at.col, 0));
    return {.row = at.row, .col = at.col, .count = static_cast<int>(count)};
  }
};

template <class T>
struct OneTable {
  Table<T> table;

  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE Index most_cols() const { return table.weights.cols(); }
  [[nodiscard]] __device__ Index out_row(Index bag) const { return bag; }
  [[nodiscard]] __device__ const Table<T>& of_bag(Index /*bag*/) const { return table; }
  [[nodiscard]] __device__ const Table<T>& of_key(Index /*key*/) const { return table; }

  template <class Bags>
  [[nodiscard]] __device__ const Table<T>& of_position(const Bags& /*bags*/, Index /*position*/) const {
    return table;
  }
  template <class Bags>
  [[nodiscard]] __device__ Index first_position(const Bags& /*bags*/, const Table<T>& /*table*/) const {
    return 0;
  }
};

template <class T>
OneTable<T> one_table(MatrixView<T> weights) {
  return {Table<T>{.weights = weights}};
}

/// Each has equally many bags, and those of table 0 come first.
template <class T>
struct ManyTables {
  VectorView<const Table<T>> tables;  // in device memory
  Index bags_per_table = 0, cols_of_widest = 0;

  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE Index most_cols() const { return cols_of_widest; }
  [[nodiscard]] __device__ Index out_row(Index bag) const { return bag % bags_per_table; }
  [[nodiscard]] __device__ const Table<T>& of_bag(Index bag) const { return tables[bag / bags_per_table]; }
  [[nodiscard]] __device__ const Table<T>& of_key(Index key) const {
    return last_that([&](Index number) { return tables[number].first_key <= key; });
  }

  /// It is one of the tables even if the offsets are bad.
  template <class Bags>
  [[nodiscard]] __device__ const Table<T>& of_position(const Bags& bags, Index position) const {
    return last_that([&](Index number) { return bags.start(number * bags_per_table) <= position; });
  }
  template <class Bags>
  [[nodiscard]] __device__ Index first_position(const Bags& bags, const Table<T>& table) const {
    return bags.start(table.number * bags_per_table);
  }

 private:
  /// A binary search. Table 0 is taken to have started.
  template <class HasStarted>
  [[nodiscard]] __device__ const Table<T>& last_that(HasStarted has_started) const {
    Range rest{0, tables.size()};
    while (rest.size() > 1) {
      const Index middle = rest.begin + rest.size() / 2;
      rest = has_started(middle) ? Range{middle, rest.end} : Range{rest.begin, middle};
    }
    return tables[rest.begin];
  }
};

/// Where in out or d_out the columns of a table lie for the bag at.row.
template <class Tables>
__device__ Place in_out(const Tables& tables, Place at) {
  return {.row = tables.out_row(at.row), .col = tables.of_bag(at.row).first_col + at.col, .count = at.count};
}

}  // namespace trainkern::detail::gpu
