#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "trainkern/core/cuda/arrays.hpp"
#include "trainkern/sparse/cuda/tables.hpp"

namespace trainkern::detail::gpu {

/// The slots and row counts of one matrix of weights: only those that its rule has asked for. They start as zeros.
template <class Rule>
class DeviceSlots {
 public:
  /// It holds nothing yet.
  DeviceSlots(Index rows, Index cols) : rows_(rows), cols_(cols) {}

  void reserve_for(const Rule& rule) {
    for (std::size_t slot = 0; slot < rule.slot_count(); ++slot) {
      if (!slots_[slot].given()) slots_[slot] = cuda::Matrix<float>(rows_, Rule::kind.slot_cols(cols_));
    }
  }
  void reserve_row_counts() {
    if (!row_counts_.given()) row_counts_ = cuda::Vector<std::int64_t>(rows_);
  }

  [[nodiscard]] Index rows() const { return rows_; }
  [[nodiscard]] Index cols() const { return cols_; }
  [[nodiscard]] Index bytes() const {
    return (slots_[0].size() + slots_[1].size()) * size_of<float> + row_counts_.size() * size_of<std::int64_t>;
  }

  /// Each is absent unless it is kept.
  [[nodiscard]] cuda::MatrixView<float> named(const Check& check, std::string_view slot) const {
    return slots_[Rule::kind.slot_named(check, slot)];
  }
  [[nodiscard]] cuda::VectorView<std::int64_t> row_counts() const { return row_counts_; }

  template <class T>
  [[nodiscard]] Table<T> with(MatrixView<T> weights) const {
    return {.weights = weights, .slots = {unwrap(slots_[0]), unwrap(slots_[1])}, .counts = row_counts_.data()};
  }

 private:
  Index rows_, cols_;
  cuda::Matrix<float> slots_[max_slots];
  cuda::Vector<std::int64_t> row_counts_;
};

}  // namespace trainkern::detail::gpu
