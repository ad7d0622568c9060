#pragma once

// A product of so few rows that packing b would cost more than the arithmetic. It reads b once, where it lies.

#include <algorithm>

#include "trainkern/matmul/cpu/dots.hpp"
#include "trainkern/matmul/cpu/product.hpp"

namespace trainkern::detail {

inline constexpr Index most_few_rows = 8;

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/matmul/cpu/few_rows.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

template <class T>
bool has_few_rows(const Product<T>& job) {
  const bool rows_of_a_have_gaps = job.transpose_a && job.a.row_stride() > 1;
  return job.out.rows() <= most_few_rows && !(job.transpose_b && rows_of_a_have_gaps);
}

/// No size is zero. Threads share out the columns.
template <class T>
void multiply_few_rows(const Product<T>& job, const Context& context) {
  // Fetching b takes as long as multiplying this many rows by it.
  constexpr Index fetch_in_rows = 4;
  const Index cols = job.out.cols();
  const Index work_per_col = std::max(job.out.rows(), fetch_in_rows) * job.depth();
  const Index tasks = task_count(context, cols, ceil_div(product_task_size, work_per_col));
  const Sharing sharing{.size = cols, .tasks = tasks, .grain = cache_line / size_of<T>};
  for_each_share(context, sharing, [&](Range share) {
    dispatch(context.isa, [&](auto target) {
      if (job.transpose_b) {
        dot_few_rows(target, job, share);
      } else {
        scale_and_add_rows(target, job, share);
      }
    });
  });
}

}  // namespace trainkern::detail
