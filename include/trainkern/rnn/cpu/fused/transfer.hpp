#pragma once

// Moving rows between the records and other arrays, through the dropout masks.

#include <bit>

#include "trainkern/rnn/cpu/fused/operands.hpp"
#include "trainkern/rnn/cpu/fused/rows.hpp"

namespace trainkern::detail {

/// A row for each of some records, in an array that is ordered like them, by sample, or by step and sample.
template <class T>
struct RowsFor {
  T* data = nullptr;
  Index record_stride = 0, step_stride = 0, sample_stride = 0;

  static RowsFor records(Rows<T> rows) { return {.data = rows.data, .record_stride = rows.stride}; }
  static RowsFor samples(Rows<T> rows) { return {.data = rows.data, .sample_stride = rows.stride}; }
  static RowsFor sequence(const SequenceView<T>& view) {
    return {.data = view.data(), .step_stride = view.step_stride(), .sample_stride = view.batch_stride()};
  }

  T* operator()(Index r, Place place) const {
    return data + r * record_stride + place.step * step_stride + place.sample * sample_stride;
  }

  /// In bytes, to a row that is likely to come soon. Rows lie too far apart for the CPU to see that.
  [[nodiscard]] Index prefetch_distance() const { return 2 * (record_stride + sample_stride) * size_of<T>; }
};

using Source = RowsFor<const float>;
using Sink = RowsFor<float>;

/// What a row passes through: its sample's row of a mask, if there is one.
struct Masking {
  MaskRows mask = {};
  bool compact = false;  // on the product's side, a row holds the kept elements alone
};

/// to = from, or to += from, for `size` elements of each record. A compact `from` has room for a vector past its end.
template <class From = float, class To = float>
struct Transfer {
  RowsFor<const From> from;
  RowsFor<To> to;
  Index size = 0;
  Masking masking = {};
  bool accumulate = false;
};

/// Makes a product's left operand from `size` elements of each record. `to` has rows of operand_stride(size).
template <class From>
struct OperandTransfer {
  RowsFor<const From> from;
  Rows<float> to;
  Index size = 0;
  Masking masking = {};
};

/// With room for a vector past the end.
constexpr Index operand_stride(Index size) { return spread_stride<float>(size + cache_line / size_of<float>); }

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/rnn/cpu/fused/transfer.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

template <class From = float, class To = float>
TRAINKERN_DETAIL_NOINLINE void transfer(Isa isa, const Records& records, const Transfer<From, To>& job) {
  dispatch(isa, [&](auto target) { transfer_rows(target, records, job); });
}

template <bool paired, class From>
TRAINKERN_DETAIL_NOINLINE void make_operand(Isa isa, const Records& records, const OperandTransfer<From>& job) {
  dispatch(isa, [&](auto target) { make_operand_rows<paired>(target, records, job); });
}

}  // namespace trainkern::detail
