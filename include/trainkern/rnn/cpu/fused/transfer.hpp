#pragma once

// Moving rows between the records and other arrays, through the dropout masks.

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
};

using Source = RowsFor<const float>;
using Sink = RowsFor<float>;

/// to = from, or to += from, for `size` elements of each record.
struct Transfer {
  Source from;
  Sink to;
  Index size = 0;
  const DropoutMask* mask = nullptr;  // if set, each row passes through its sample's row of this
  bool accumulate = false;
};

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/rnn/cpu/fused/transfer.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

template <class = void>  // so that only a file that runs a cell instantiates the kernels
TRAINKERN_DETAIL_NOINLINE void transfer(Isa isa, const Records& records, const Transfer& job) {
  dispatch(isa, [&](auto target) {
    if (job.accumulate) return transfer_rows<true>(target, records, job);
    transfer_rows<false>(target, records, job);
  });
}

}  // namespace trainkern::detail
