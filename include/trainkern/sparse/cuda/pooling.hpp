#pragma once

// The kernels of the lookups.

#include "trainkern/core/elements.hpp"
#include "trainkern/sparse/bags.hpp"
#include "trainkern/sparse/cuda/tables.hpp"

namespace trainkern::detail::gpu {

template <class T, class Id, class Out>
struct GatherRow {
  MatrixView<const T> table;
  VectorView<const Id> ids;
  MatrixView<Out> out;

  __device__ void operator()(Place at) const {
    const Index id = ids[at.row];
    store(out, at, id == no_row ? filled_with(0) : load(table, in_row(id, at)));
  }
};

/// The sum, mean or max of a fragment of some rows. A long sum goes in runs, so rounding does not lose later terms.
class Pool {
 public:
  __device__ explicit Pool(Pooling pooling) : pooling_(pooling) {}

  __device__ void add(const Fragment& row, float weight) {
    ++count_;
    if (pooling_ == Pooling::max) {
      run_ = fragment_of([&](int i) { return count_ == 1 ? row[i] : larger(run_[i], row[i]); });
      return;
    }
    run_ = fragment_of([&](int i) { return mul_add(weight, row[i], run_[i]); });
    if (count_ % longest_run != 0) return;
    earlier_runs_ = earlier_runs_ + run_;
    run_ = filled_with(0);
  }

  [[nodiscard]] __device__ Fragment result() const {
    if (pooling_ == Pooling::max) return run_;
    const Fragment sum = earlier_runs_ + run_;
    if (pooling_ == Pooling::sum || count_ <= 1) return sum;
    return fragment_of([&](int i) { return sum[i] / static_cast<float>(count_); });
  }

 private:
  Pooling pooling_;
  Index count_ = 0;
  Fragment run_{}, earlier_runs_{};
};

/// A thread pools a fragment of a bag's rows, in their order.
template <class Tables, class Bags, class Out>
struct PoolBag {
  Tables tables;
  Bags bags;
  MatrixView<Out> out;

  __device__ void operator()(Place widest) const {
    const auto& table = tables.of_bag(widest.row);
    const Place at = table.own_part(widest);
    if (at.count == 0) return;
    constexpr int rows_in_flight = 4;
    const bool is_wide = at.count == fragment_size && has_aligned_rows(table.weights);
    const Fragment pooled =
        is_wide ? pool<Access::wide, rows_in_flight>(table.weights, at) : pool<Access::any, 1>(table.weights, at);
    store(out, in_out(tables, at), pooled);
  }

  /// Each row misses the caches, so it issues the loads of a group of rows before it uses the first.
  template <Access access, int group, class T>
  [[nodiscard]] __device__ Fragment pool(const MatrixView<T> table, Place at) const {
    Pool pool(bags.pooling);
    const Index end = bags.start(at.row + 1);
    for (Index first = bags.start(at.row); first < end; first += group) {
      Index ids[group];
      float weights[group];
      Stored<Scalar<T>> rows[group]{};
      TRAINKERN_DETAIL_DEVICE_UNROLL
      for (int i = 0; i < group; ++i) {
        const Index position = min_of(first + i, end - 1);
        ids[i] = bags.ids[position];
        weights[i] = bags.weight(position);
      }
      const auto counts = [&](int i) { return first + i < end && ids[i] != no_row && ids[i] != bags.padding_row; };
      TRAINKERN_DETAIL_DEVICE_UNROLL
      for (int i = 0; i < group; ++i) {
        if (counts(i)) rows[i] = fetch<access>(&table(ids[i], at.col), at.count);
      }
      TRAINKERN_DETAIL_DEVICE_UNROLL
      for (int i = 0; i < group; ++i) {
        if (counts(i)) pool.add(rows[i].floats(), weights[i]);
      }
    }
    return pool.result();
  }
};

template <class Tables, class Bags, class Out>
void pool_bags(Call& call, const Tables& tables, const Bags& bags, MatrixView<Out> out) {
  const PoolBag<Tables, Bags, Out> kernel{.tables = tables, .bags = bags, .out = out};
  for_fragments(call, bags.size(), tables.most_cols(), kernel);
}

}  // namespace trainkern::detail::gpu
