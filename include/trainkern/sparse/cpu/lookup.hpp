#pragma once

// How lookups and their backward are shared out, once their arguments are checked.

#include <algorithm>
#include <cstdint>

#include "trainkern/core/sparse_gradient.hpp"
#include "trainkern/sparse/bags.hpp"
#include "trainkern/sparse/cpu/rows.hpp"

#define TRAINKERN_DETAIL_KERNEL "trainkern/sparse/cpu/lookup.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

/// The rows of a table that ids name.
template <class T, class Id>
struct NamedRows {
  MatrixView<const T> table;
  VectorView<const Id> ids;

  TRAINKERN_DETAIL_INLINE const T* operator()(Index i) const {
    return ids[i] == no_row ? nullptr : row_data(table, ids[i]);
  }
};

/// out.row(i) = the row at row_of(i), or zeros for null.
template <class Out, class RowOf>
void gather_all(const RowOf& row_of, MatrixView<Out> out, const Context& context) {
  for_each_share(context, row_sharing(context, out.rows(), out.cols()), [&](Range share) {
    dispatch(context.isa, [&](auto target) { gather_rows(target, row_of, share, out); });
  });
}

/// Calls kernel(target, a range of bags) for all bags. The ranges have about equally many ids.
template <class Bags, class Kernel>
void for_all_bags(const Bags& bags, Index cols, const Context& context, const Kernel& kernel) {
  const Sharing sharing = row_sharing(context, bags.ids.size(), cols);
  for_each_share(context, sharing, [&](Share share) {
    const Range range = bags.starting_in(share, share.task + 1 == sharing.tasks);
    dispatch(context.isa, [&](auto target) { kernel(target, range); });
  });
}

/// Adds each bag's row of d_out to the gradients of its ids, which name rows of a table with `table_rows`.
template <class C, class D, class Id, class Offset>
void add_bag_gradients(const Bags<C, Id, Offset>& bags, MatrixView<const D> d_out, Index table_rows,
                       SparseGradient<C>& d_table, const Context& context) {
  // Room for the worst case makes allocation depend on shapes alone. For bags it would be a row an id.
  if (!bags.offsets.given()) SparseGradientAccess::reserve(d_table, std::min(bags.ids.size(), table_rows));
  const Index* const places = SparseGradientAccess::touch(d_table, bags.ids);
  // Each task reads all ids, so it needs more work to repay it than others do.
  const Index tasks = task_count(context, bags.ids.size() * d_table.cols(), 4 * row_task_size);
  for_each_share(context, {.size = d_table.size(), .tasks = tasks}, [&](Range owned) {
    dispatch(context.isa, [&](auto target) { spread_rows(target, bags, d_out, places, owned, d_table.values()); });
  });
}

TRAINKERN_DETAIL_PRECOMPILED(void gather_all(const NamedRows<float, std::int32_t>&, MatrixView<float>, const Context&));
TRAINKERN_DETAIL_PRECOMPILED(void add_bag_gradients(const Bags<float, std::int32_t>&, MatrixView<const float>, Index,
                                                    SparseGradient<float>&, const Context&));
TRAINKERN_DETAIL_PRECOMPILED(void gather_all(const NamedRows<float, std::int64_t>&, MatrixView<float>, const Context&));
TRAINKERN_DETAIL_PRECOMPILED(void add_bag_gradients(const Bags<float, std::int64_t>&, MatrixView<const float>, Index,
                                                    SparseGradient<float>&, const Context&));

}  // namespace trainkern::detail
