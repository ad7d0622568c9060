#pragma once

// Moving rows between the records and other arrays, through the dropout masks.

#include <bit>

#include "trainkern/rnn/cpu/records.hpp"

namespace trainkern::detail {

/// A row for each of some records, in an array that is ordered like them, by sample, or by step and sample.
template <class T>
struct RowsFor {
  T* data = nullptr;
  Index record_stride = 0, step_stride = 0, sample_stride = 0;

  static RowsFor records(Rows<T> rows) { return {.data = rows.data, .record_stride = rows.stride}; }
  static RowsFor samples(Rows<T> rows) { return {.data = rows.data, .sample_stride = rows.stride}; }
  static RowsFor sequence(const SequenceView<T>& view, Index first_feature = 0) {
    return {
        .data = view.data() + first_feature, .step_stride = view.step_stride(), .sample_stride = view.batch_stride()};
  }

  T* operator()(Index r, Place place) const {
    return data + r * record_stride + place.step * step_stride + place.sample * sample_stride;
  }

  /// In bytes, to a row that is likely to come soon. Rows lie too far apart for the hardware prefetcher.
  [[nodiscard]] Index prefetch_distance() const { return 2 * (record_stride + sample_stride) * size_of<T>; }
};

/// What a row passes through: its sample's row of a mask, if there is one.
struct Masking {
  MaskRows mask = {};
  bool compact = false;  // on the product's side, a row holds the kept elements alone
};

/// to = from, or to += from, for `size` elements of each record. A compact `from` has room for a vector past its end.
template <class From, class To>
struct Transfer {
  RowsFor<const From> from;
  RowsFor<To> to;
  Index size = 0;
  Masking masking = {};
  bool accumulate = false;
  bool to_has_room = false;  // for whole vectors, which is faster; the lanes past `size` get zeros, or have them added
};

/// Makes a product's left operand from `size` elements of each record. `to` has rows of operand_stride(size).
template <class From>
struct OperandTransfer {
  RowsFor<const From> from;
  Rows<Compute<From>> to;
  Index size = 0;
  Masking masking = {};
};

/// With room for a vector past the end.
template <class T>
constexpr Index operand_stride(Index size) {
  return spread_stride<T>(size + cache_line / size_of<T>);
}

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/rnn/cpu/transfer.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

template <class From, class To>
TRAINKERN_DETAIL_NOINLINE void transfer(Isa isa, Places places, const Transfer<From, To>& job) {
  dispatch(isa, [&](auto target) { transfer_rows(target, places, job); });
}

template <class From>
TRAINKERN_DETAIL_NOINLINE void make_operand(Isa isa, Places places, const OperandTransfer<From>& job) {
  dispatch(isa, [&](auto target) { make_operand_rows(target, places, job); });
}

}  // namespace trainkern::detail
