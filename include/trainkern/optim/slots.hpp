#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "trainkern/module/storage.hpp"
#include "trainkern/sparse/rule.hpp"

namespace trainkern::detail {

/// What an optimizer holds for a parameter: its step count, and its rule's slots in the parameter's Compute type.
class ParameterSlots {
 public:
  ParameterSlots(const std::shared_ptr<ParameterStorage>& parameter, const RuleKind& rule)
      : rows_(parameter->rows),
        cols_(rule.slot_cols(parameter->cols)),
        element_bytes_(compute_bytes(parameter->dtype)),
        parameter_(parameter) {}

  /// What a dense step reads, from the start of the object.
  static constexpr Index bytes_for_a_step = 56;

  std::int64_t step_count = 0;
  bool dense = false;  ///< It has had a dense step, so from now on every row moves.

  [[nodiscard]] bool outlived_parameter() const { return parameter_.expired(); }

  /// Makes zeroed slots, unless there are some. For lazy steps those of a row lie side by side, which saves a TLB miss.
  /// For dense steps each is one array, so that short rows cost nothing.
  void reserve(std::size_t count, bool for_dense_steps) {
    if (count > count_) allocate(count, for_dense_steps);
  }
  void reserve_row_counts() {
    if (row_counts_.size() < rows_) row_counts_ = Buffer<std::int64_t>(rows_);
  }

  /// As before the first step. It frees the memory.
  void start_afresh() {
    step_count = 0;
    dense = false;
    values_ = {};
    row_counts_ = {};
    count_ = 0;
  }

  [[nodiscard]] std::size_t count() const { return count_; }
  /// In elements.
  [[nodiscard]] Index row_stride() const { return interleaved_ ? static_cast<Index>(count_) * cols_ : cols_; }
  [[nodiscard]] std::byte* data(std::size_t slot) { return values_.data() + offset_of(slot); }

  template <class C>
  [[nodiscard]] MatrixView<C> view(std::size_t slot) {
    return {reinterpret_cast<C*>(data(slot)), rows_, cols_, row_stride()};
  }
  template <class C>
  [[nodiscard]] MatrixView<const C> view(std::size_t slot) const {
    return {reinterpret_cast<const C*>(values_.data() + offset_of(slot)), rows_, cols_, row_stride()};
  }

  [[nodiscard]] VectorView<std::int64_t> row_counts() { return {row_counts_.data(), row_counts_.size()}; }
  [[nodiscard]] VectorView<const std::int64_t> row_counts() const { return {row_counts_.data(), row_counts_.size()}; }

 private:
  TRAINKERN_DETAIL_COLD void allocate(std::size_t count, bool for_dense_steps) {
    values_ =
        Buffer<std::byte>(checked_product("trainkern", rows_ * cols_, static_cast<Index>(count) * element_bytes_));
    count_ = count;
    interleaved_ = !for_dense_steps && rows_ > 0;
  }

  [[nodiscard]] Index offset_of(std::size_t slot) const {
    return static_cast<Index>(slot) * (interleaved_ ? cols_ : rows_ * cols_) * element_bytes_;
  }

  bool interleaved_ = false;
  std::size_t count_ = 0;
  Index rows_, cols_, element_bytes_;
  Buffer<std::byte> values_;
  std::weak_ptr<const ParameterStorage> parameter_;  // it also keeps the address from being reused
  Buffer<std::int64_t> row_counts_;
};

}  // namespace trainkern::detail
