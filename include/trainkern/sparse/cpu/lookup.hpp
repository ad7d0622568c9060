#pragma once

// How lookups and their backward are shared out, once their arguments are checked.

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "trainkern/core/sparse_gradient.hpp"
#include "trainkern/simd/streaming.hpp"
#include "trainkern/sparse/bags.hpp"
#include "trainkern/sparse/cpu/rows.hpp"

namespace trainkern::detail {

/// The loops of a pooled lookup. long_sum adds in runs of longest_run ids, so up to that length it has the bits of sum.
enum class Pool { sum, long_sum, max };

/// How a gather writes its rows: in order, which the CPU prefetches by itself; far apart, with explicit prefetches; or
/// streamed, which bypasses the caches.
enum class RowStores { in_order, far_apart, streamed };

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/sparse/cpu/lookup.inl"
#include "trainkern/simd/for_each_isa.inl"
#define TRAINKERN_DETAIL_KERNEL "trainkern/sparse/cpu/pool.inl"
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

/// out.row(i) = the row at rows(i), or zeros, for each i of `range`, where out is one table's columns of a matrix with
/// `all_bytes`.
template <class T, class Id, class Out>
void gather_into_columns(const NamedRows<T, Id>& rows, Range range, MatrixView<Out> out, Index all_bytes, Isa isa) {
  // As many bytes are read as are written, so little of a large result would stay cached. A short row may fill no line.
  const bool streams = outruns_caches(2 * all_bytes) && out.cols() * size_of<Out> >= 2 * cache_line;
  dispatch(isa, [&](auto target) {
    if constexpr (std::is_same_v<T, Out>) {
      if (streams) return gather_rows<RowStores::streamed>(target, rows, range, out);
    }
    gather_rows<RowStores::far_apart>(target, rows, range, out);
  });
}

/// out.row(i) = the row at row_of(i), or zeros for null.
template <class Out, class RowOf>
void gather_all(const RowOf& row_of, MatrixView<Out> out, const Context& context) {
  constexpr Index task_size = row_task_size / 4;  // a gather waits for memory, of which each core fetches its own
  for_each_share(context, row_sharing(context, out.rows(), out.cols(), task_size), [&](Range share) {
    dispatch(context.isa, [&](auto target) { gather_rows<RowStores::in_order>(target, row_of, share, out); });
  });
}

/// Calls work(a range of bags) for all bags. The ranges have about equally many rows.
template <class Bags, class Work>
void for_all_bags(const Bags& bags, Index cols, const Context& context, const Work& work) {
  for_each_share(context, row_sharing(context, bags.rows_before(bags.size()), cols), [&](Range share) {
    work(Range{bags.bag_after(share.begin), bags.bag_after(share.end)});
  });
}

/// out.row(b) = the pooled rows of bag b, for the bags of `range`.
template <class T, class Out, class Bags>
void pool_range(MatrixView<const T> table, const Bags& bags, Range range, MatrixView<Out> out, Isa isa) {
  const bool has_long_bag = bags.has_bag_longer_than(longest_run, range);
  dispatch(isa, [&](auto target) {
    if (bags.pooling == Pooling::max) {
      pool_bags<Pool::max>(target, table, bags, range, out);
    } else if (has_long_bag) {
      pool_bags<Pool::long_sum>(target, table, bags, range, out);
    } else {
      pool_bags<Pool::sum>(target, table, bags, range, out);
    }
  });
}

/// d_weights[i] = the row of ids[i] . d_out.row(the bag of i), for the bags of `range`.
template <class T, class D, class Id, class Offset>
void dot_range(MatrixView<const T> table, const Bags<Compute<T>, Id, Offset>& bags, Range range,
               MatrixView<const D> d_out, Compute<T>* d_weights, Isa isa) {
  const NamedRows<T, Id> rows{.table = table, .ids = bags.ids};
  dispatch(isa, [&](auto target) { dot_rows(target, rows, bags, range, d_out, d_weights); });
}

/// For each column of the bags of `range`, the first position whose row is the largest there, or no_row. Positions
/// count from the first of all the bags.
template <class T, class Bags>
void find_winners(MatrixView<const T> table, const Bags& bags, Range range, MatrixView<Index> winners) {
  using C = Compute<T>;
  const Index first = bags.start(0);
  for (Index bag = range.begin; bag < range.end; ++bag) {
    Index* const best = row_data(winners, bag);
    std::fill_n(best, table.cols(), no_row);
    for (Index i = bags.start(bag); i < bags.start(bag + 1); ++i) {
      if (bags.skips(i)) continue;
      for (Index c = 0; c < table.cols(); ++c) {
        const auto value_at = [&](Index position) { return static_cast<C>(table(bags.ids[position], c)); };
        if (best[c] == no_row || value_at(i) > value_at(first + best[c])) best[c] = i - first;
      }
    }
  }
}

/// Adds each bag's row of d_out to the gradients of its ids, which name rows of a table with `table_rows`.
///
/// `winners` is given for a max pooling.
template <class C, class D, class Id, class Offset>
void add_bag_gradients(const Bags<C, Id, Offset>& bags, MatrixView<const D> d_out, MatrixView<const Index> winners,
                       Index table_rows, SparseGradient<C>& d_table, const Context& context) {
  // Room for the worst case makes allocation depend on shapes alone. For bags that would be too much: a row per id.
  if (!bags.offsets.given()) SparseGradientAccess::reserve(d_table, std::min(bags.ids.size(), table_rows));
  SparseGradientAccess::add(
      d_table, bags.ids, bags.padding_row, context, [&](const Index* places, OwnedRows owned, auto sums) {
        dispatch(context.isa, [&](auto target) { spread_rows(target, bags, d_out, winners, places, owned, sums); });
      });
}

TRAINKERN_DETAIL_PRECOMPILED(void gather_into_columns(const NamedRows<float, std::int32_t>&, Range, MatrixView<float>,
                                                      Index, Isa));
TRAINKERN_DETAIL_PRECOMPILED(void gather_into_columns(const NamedRows<float, std::int64_t>&, Range, MatrixView<float>,
                                                      Index, Isa));
TRAINKERN_DETAIL_PRECOMPILED(void gather_all(const NamedRows<float, std::int32_t>&, MatrixView<float>, const Context&));
TRAINKERN_DETAIL_PRECOMPILED(void add_bag_gradients(const Bags<float, std::int32_t>&, MatrixView<const float>,
                                                    MatrixView<const Index>, Index, SparseGradient<float>&,
                                                    const Context&));
TRAINKERN_DETAIL_PRECOMPILED(void gather_all(const NamedRows<float, std::int64_t>&, MatrixView<float>, const Context&));
TRAINKERN_DETAIL_PRECOMPILED(void add_bag_gradients(const Bags<float, std::int64_t>&, MatrixView<const float>,
                                                    MatrixView<const Index>, Index, SparseGradient<float>&,
                                                    const Context&));

}  // namespace trainkern::detail
