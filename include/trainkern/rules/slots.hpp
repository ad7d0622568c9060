#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "trainkern/core/buffer.hpp"
#include "trainkern/rules/rule.hpp"

namespace trainkern::detail {

/// A table and its slots. Those that the rule does not keep are absent.
template <class T>
struct SlottedTable {
  MatrixView<T> weights;
  std::array<MatrixView<Compute<T>>, max_slots> slots = {};
  VectorView<std::int64_t> counts = {};
};

/// For lazy steps the slots of a row lie side by side, which saves a TLB miss. For dense steps each slot is one array,
/// so that short rows cost nothing.
enum class SlotLayout { by_row, by_slot };

/// The slots and row counts of one matrix of weights: only those that its rule asks for. They start as zeros.
class Slots {
 public:
  /// It holds nothing yet. `element_bytes` is the size of the weights' Compute type.
  Slots(const RuleKind& kind, Index rows, Index cols, Index element_bytes)
      : rows_(rows), cols_(kind.slot_cols(cols)), element_bytes_(element_bytes) {}

  /// What is moved from is left without rows.
  Slots(Slots&& other) noexcept { *this = std::move(other); }
  Slots& operator=(Slots&& other) noexcept {
    by_row_ = other.by_row_;
    count_ = other.count_;
    rows_ = std::exchange(other.rows_, 0);
    cols_ = other.cols_;
    element_bytes_ = other.element_bytes_;
    values_ = std::move(other.values_);
    row_counts_ = std::move(other.row_counts_);
    return *this;
  }
  Slots(const Slots&) = default;
  Slots& operator=(const Slots&) = default;

  /// Allocates `count` slots unless it has them. A rule keeps all its slots or none, so this never discards values.
  /// Throws Error if the memory cannot be had.
  void reserve(std::size_t count, SlotLayout layout) {
    if (count > count_) allocate(count, layout);
  }
  /// New counts start at `updates`.
  void reserve_row_counts(std::int64_t updates = 0) {
    if (row_counts_.size() == rows_) return;
    row_counts_.resize_for_overwrite(rows_);
    std::fill_n(row_counts_.data(), rows_, updates);
  }
  /// For lazy steps.
  template <class Rule>
  void reserve_for(const Rule& rule) {
    reserve(rule.slot_count(), SlotLayout::by_row);
    if (rule.counts_rows()) reserve_row_counts();
  }

  /// As before the first step. It frees the memory.
  void release() {
    values_ = {};
    count_ = 0;
    release_row_counts();
  }
  void release_row_counts() { row_counts_ = {}; }

  [[nodiscard]] Index rows() const { return rows_; }
  [[nodiscard]] std::size_t count() const { return count_; }
  [[nodiscard]] Index bytes() const { return values_.bytes() + row_counts_.bytes(); }

  /// In elements.
  [[nodiscard]] Index row_stride() const { return by_row_ ? static_cast<Index>(count_) * cols_ : cols_; }
  [[nodiscard]] std::byte* data(std::size_t slot) const {
    if (slot >= count_ || values_.size() == 0) return nullptr;
    return values_.data() + static_cast<Index>(slot) * (by_row_ ? cols_ : rows_ * cols_) * element_bytes_;
  }

  /// Absent for a slot that is not kept.
  template <class C>
  [[nodiscard]] MatrixView<C> view(std::size_t slot) const {
    if (slot >= count_) return {};
    return {reinterpret_cast<C*>(data(slot)), rows_, cols_, row_stride()};
  }
  /// Empty unless they are kept.
  [[nodiscard]] VectorView<std::int64_t> row_counts() const { return {row_counts_.data(), row_counts_.size()}; }

  template <class T>
  [[nodiscard]] SlottedTable<T> with(MatrixView<T> weights) const {
    return {.weights = weights, .slots = {view<Compute<T>>(0), view<Compute<T>>(1)}, .counts = row_counts()};
  }

 private:
  TRAINKERN_DETAIL_COLD void allocate(std::size_t count, SlotLayout layout) {
    const Index row_bytes = checked_product("trainkern", cols_, static_cast<Index>(count) * element_bytes_);
    values_ = Buffer<std::byte>(checked_product("trainkern", rows_, row_bytes));
    count_ = count;
    by_row_ = layout == SlotLayout::by_row;
  }

  bool by_row_ = false;
  std::size_t count_ = 0;
  Index rows_ = 0, cols_ = 0, element_bytes_ = 0;
  // The const accessors return writable views. The owner of the slots decides who may write.
  mutable Buffer<std::byte> values_;
  mutable Buffer<std::int64_t> row_counts_;
};

}  // namespace trainkern::detail
