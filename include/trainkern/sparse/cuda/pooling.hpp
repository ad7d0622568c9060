#pragma once

// The kernels of the lookups and of their backward.

#include <cstdint>

#include "trainkern/core/elements.hpp"
#include "trainkern/simd/cuda/fragment.hpp"
#include "trainkern/sparse/bags.hpp"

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

/// A thread adds a fragment of a bag's rows in their order.
template <class T, class Bags, class Out>
struct PoolBag {
  MatrixView<const T> table;
  Bags bags;
  MatrixView<Out> out;

  __device__ void operator()(Place at) const {
    Fragment pooled = filled_with(0), earlier_runs = filled_with(0);
    Index counted = 0;
    const Index end = bags.start(at.row + 1);
    for (Index position = bags.start(at.row); position < end; ++position) {
      if (bags.skips(position)) continue;
      const Fragment row = load(table, in_row(bags.ids[position], at));
      if (bags.pooling == Pooling::max) {
        pooled = fragment_of([&](int i) { return counted == 0 ? row[i] : larger(pooled[i], row[i]); });
      } else {
        const float weight = bags.weight(position);
        pooled = fragment_of([&](int i) { return mul_add(weight, row[i], pooled[i]); });
      }
      ++counted;
      if (bags.pooling != Pooling::max && counted % longest_run == 0) {
        earlier_runs = fragment_of([&](int i) { return earlier_runs[i] + pooled[i]; });
        pooled = filled_with(0);
      }
    }
    if (bags.pooling != Pooling::max) pooled = fragment_of([&](int i) { return earlier_runs[i] + pooled[i]; });
    if (bags.pooling == Pooling::mean && counted > 1)
      pooled = fragment_of([&](int i) { return pooled[i] / static_cast<float>(counted); });
    store(out, at, pooled);
  }
};

/// What the backward needs to know of the bags. A gather has none of it.
struct BagIndex {
  Index* bag_of = nullptr;         // for each position
  float* divisors = nullptr;       // for each bag of a mean
  MatrixView<Index> winners = {};  // for each bag and column of a max: the first position that has the largest value

  [[nodiscard]] __device__ Index bag_at(Index position) const {
    return bag_of != nullptr ? bag_of[position] : position;
  }
};

template <class Bags>
struct IndexBag {
  Bags bags;
  BagIndex index;

  __device__ void operator()(Index bag) const {
    const Index end = bags.start(bag + 1);
    for (Index position = bags.start(bag); position < end; ++position) index.bag_of[position] = bag;
    if (index.divisors != nullptr) index.divisors[bag] = bags.divisor(bag);
  }
};

template <class T, class Bags>
struct FindWinner {
  MatrixView<const T> table;
  Bags bags;
  MatrixView<Index> winners;

  __device__ void operator()(Place at) const {
    Index winner = no_row;
    float largest = 0;
    const Index end = bags.start(at.row + 1);
    for (Index position = bags.start(at.row); position < end; ++position) {
      if (bags.skips(position)) continue;
      const float value = read(table(bags.ids[position], at.col));
      if (winner == no_row || value > largest) {
        winner = position;
        largest = value;
      }
    }
    winners(at.row, at.col) = winner;
  }
};

/// A batch for an Accumulation.
template <class Bags, class D>
struct BagGradients {
  Bags bags;
  BagIndex index;
  MatrixView<const D> d_out;

  [[nodiscard]] __device__ std::int64_t id_at(Index position) const {
    return bags.skips(position) ? no_row : bags.ids[position];
  }

  [[nodiscard]] __device__ Fragment gradient(Place at) const {
    const Index position = at.row, bag = index.bag_at(position);
    const Fragment d = load(d_out, in_row(bag, at));
    if (index.winners.given())
      return fragment_of([&](int i) { return i < at.count && index.winners(bag, at.col + i) == position ? d[i] : 0; });
    const float factor = index.divisors != nullptr ? 1 / index.divisors[bag] : bags.weight(position);
    return fragment_of([&](int i) { return factor * d[i]; });
  }
};

/// A team for each position.
template <class T, class Bags, class D>
struct WeightGradient {
  MatrixView<const T> table;
  BagGradients<Bags, D> batch;
  VectorView<float> d_weights;

  __device__ void operator()(const Team& team, Index position) const {
    const Index id = batch.id_at(position);
    float dot = 0;
    for_own_fragments(team, id, id == no_row ? 0 : table.cols(), [&](Place at) {
      const Fragment row = load(table, at), d = load(batch.d_out, in_row(batch.index.bag_at(position), at));
      for_each_element([&](int i) { dot = mul_add(row[i], d[i], dot); });
    });
    dot = team.sum(dot);
    if (team.lane == 0) d_weights[position] = dot;
  }
};

}  // namespace trainkern::detail::gpu
