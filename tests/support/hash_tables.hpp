#pragma once

#include <algorithm>
#include <cstdint>

#include "support/plain_adam.hpp"
#include "trainkern/sparse.hpp"

namespace trainkern::test {

/// A table's state, a row for each of `keys`: weights, momentum, velocity, count, last-touched step. Zeros
/// for a key that is not there.
template <class T>
Matrix<double> state_of(const HashEmbedding<T>& table, const Keys& keys) {
  const Index cols = table.cols();
  Matrix<double> state = Matrix<double>::Zero(std::ssize(keys), 3 * cols + 2);
  for (Index i = 0; i < state.rows(); ++i) {
    const Index row = table.find(keys.begin()[i]);
    if (row < 0) continue;
    for (Index c = 0; c < cols; ++c) {
      state(i, c) = static_cast<Compute<T>>(table.weights(row)[c]);
      state(i, cols + c) = table.momentum(row)[c];
      state(i, 2 * cols + c) = table.velocity(row)[c];
    }
    state(i, 3 * cols) = static_cast<double>(table.row_count(row));
    state(i, 3 * cols + 1) = static_cast<double>(table.last_touched(row));
  }
  return state;
}

template <class T>
Keys sorted_keys(const HashEmbedding<T>& table) {
  Keys keys = table.export_rows().keys;
  std::sort(keys.begin(), keys.end());
  return keys;
}

/// Whatever their row numbers.
template <class T>
testing::AssertionResult same_tables(const HashEmbedding<T>& actual, const HashEmbedding<T>& expected) {
  const Keys keys = sorted_keys(expected);
  if (sorted_keys(actual) != keys) return testing::AssertionFailure() << "the keys differ";
  return same_bits(state_of(actual, keys), state_of(expected, keys));
}

}  // namespace trainkern::test
