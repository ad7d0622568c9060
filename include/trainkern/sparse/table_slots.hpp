#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "trainkern/sparse/table_step.hpp"

namespace trainkern::detail {

/// The slots and row counts of one table, in C: only those that its rule asks for. They start as zeros.
///
/// The slots of a row lie side by side, which saves a TLB miss.
template <class C>
class TableSlots {
 public:
  /// It holds nothing yet.
  TableSlots(const RuleKind& kind, Index rows, Index cols) : rows_(rows), slot_cols_(kind.slot_cols(cols)) {}

  /// What is moved from is left without rows.
  TableSlots(TableSlots&& other) noexcept { *this = std::move(other); }
  TableSlots& operator=(TableSlots&& other) noexcept {
    rows_ = std::exchange(other.rows_, 0);
    slot_cols_ = other.slot_cols_;
    count_ = other.count_;
    values_ = std::move(other.values_);
    row_counts_ = std::move(other.row_counts_);
    return *this;
  }
  TableSlots(const TableSlots&) = default;
  TableSlots& operator=(const TableSlots&) = default;

  /// A rule has none of its slots or all, so none is ever lost here. Throws Error if the memory cannot be had.
  void reserve(std::size_t count) {
    if (count <= count_) return;
    const Index row_size = checked_product("trainkern", slot_cols_, static_cast<Index>(count));
    values_ = Buffer<C>(checked_product("trainkern", rows_, row_size));
    count_ = count;
  }
  void reserve_row_counts() {
    if (row_counts_.size() < rows_) row_counts_ = Buffer<std::int64_t>(rows_);
  }
  template <class Rule>
  void reserve_for(const Rule& rule) {
    reserve(rule.slot_count());
    if (rule.counts_rows()) reserve_row_counts();
  }

  void zero() {
    values_.zero();
    row_counts_.zero();
  }

  [[nodiscard]] Index rows() const { return rows_; }
  [[nodiscard]] std::size_t count() const { return count_; }
  [[nodiscard]] Index bytes() const { return values_.bytes() + row_counts_.bytes(); }

  /// Absent for a slot that is not kept.
  [[nodiscard]] MatrixView<C> view(std::size_t slot) { return view_in(values_.data(), slot); }
  [[nodiscard]] MatrixView<const C> view(std::size_t slot) const { return view_in(values_.data(), slot); }

  /// Empty unless they are kept.
  [[nodiscard]] VectorView<std::int64_t> row_counts() { return {row_counts_.data(), row_counts_.size()}; }
  [[nodiscard]] VectorView<const std::int64_t> row_counts() const { return {row_counts_.data(), row_counts_.size()}; }

  template <class T>
  [[nodiscard]] SlottedTable<T> with(MatrixView<T> weights) {
    return {.weights = weights, .slots = {view(0), view(1)}, .counts = row_counts()};
  }

 private:
  template <class U>
  MatrixView<U> view_in(U* values, std::size_t slot) const {
    if (slot >= count_) return {};
    if (values == nullptr) return {values, rows_, slot_cols_};
    return {values + static_cast<Index>(slot) * slot_cols_, rows_, slot_cols_, static_cast<Index>(count_) * slot_cols_};
  }

  Index rows_ = 0, slot_cols_ = 0;
  std::size_t count_ = 0;
  Buffer<C> values_;
  Buffer<std::int64_t> row_counts_;
};

}  // namespace trainkern::detail
