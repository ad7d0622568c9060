#pragma once

// The backward of a lookup. The gradient of an id's row is never stored: whoever needs it makes it from d_out.

#include <cstdint>

#include "trainkern/sparse/bags.hpp"
#include "trainkern/sparse/cuda/tables.hpp"

namespace trainkern::detail::gpu {

/// What the backward needs to know of the bags. A gather has none of it.
struct BagIndex {
  Index* bag_of = nullptr;         // for each position
  float* divisors = nullptr;       // for each bag of a mean
  MatrixView<Index> winners = {};  // for each element of the out of a max: the first position with the largest value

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

/// A thread for each column of each bag.
template <class Tables, class Bags>
struct FindWinner {
  Tables tables;
  Bags bags;
  MatrixView<Index> winners;

  __device__ void operator()(Place at) const {
    const auto& table = tables.of_bag(at.row);
    if (table.own_part(at).count == 0) return;
    Index winner = no_row;
    float largest = 0;
    const Index end = bags.start(at.row + 1);
    for (Index position = bags.start(at.row); position < end; ++position) {
      if (bags.skips(position)) continue;
      const float value = read(table.weights(bags.ids[position], at.col));
      if (winner == no_row || value > largest) {
        winner = position;
        largest = value;
      }
    }
    const Place out = in_out(tables, at);
    winners(out.row, out.col) = winner;
  }
};

template <class Gradients>
struct WeightGradient;

/// The key and the gradient at each position of a batch: a Batch for Merge.
template <class Tables, class Bags, class D>
struct BagGradients {
  Tables tables;
  Bags bags;
  MatrixView<const D> d_out;
  BagIndex index = {};

  void allocate(Arena& arena) {
    if (bags.offsets.given()) index.bag_of = arena.take<Index>(bags.ids.size());
    if (bags.offsets.given() && bags.pooling == Pooling::mean) index.divisors = arena.take<float>(bags.size());
    if (bags.pooling == Pooling::max) index.winners = take_matrix<Index>(arena, d_out.rows(), d_out.cols());
  }

  /// Before anything below, and before the tables change.
  void fill_index(Call& call) const {
    if (bags.offsets.given()) call.for_indices(bags.size(), IndexBag<Bags>{.bags = bags, .index = index});
    if (bags.pooling != Pooling::max) return;
    const FindWinner<Tables, Bags> kernel{.tables = tables, .bags = bags, .winners = index.winners};
    call.for_places<1>(bags.size(), tables.most_cols(), kernel);
  }

  /// Does nothing for an absent view.
  void write_d_weights(Call& call, VectorView<float> d_weights) const {
    const WeightGradient<BagGradients> kernel{.batch = *this, .d_weights = d_weights};
    call.for_teams(d_weights.size(), warp_team_for(tables.most_cols()), kernel);
  }

  [[nodiscard]] __device__ std::int64_t key_at(Index position) const {
    return bags.skips(position) ? no_row : tables.of_bag(index.bag_at(position)).first_key + bags.ids[position];
  }

  /// Of the position widest.row. It is zeros beyond the columns of that position's table.
  [[nodiscard]] __device__ Fragment gradient(Place widest) const {
    const Index position = widest.row, bag = index.bag_at(position);
    const Place at = in_out(tables, tables.of_bag(bag).own_part(in_row(bag, widest)));
    if (at.count == 0) return filled_with(0);
    const Fragment d = load(d_out, at);
    if (index.winners.given()) {
      const auto has_won = [&](int i) { return i < at.count && index.winners(at.row, at.col + i) == position; };
      return fragment_of([&](int i) { return has_won(i) ? d[i] : 0; });
    }
    const float factor = index.divisors != nullptr ? 1 / index.divisors[bag] : bags.weight(position);
    return fragment_of([&](int i) { return factor * d[i]; });
  }
};

/// A team for each position.
template <class Gradients>
struct WeightGradient {
  Gradients batch;
  VectorView<float> d_weights;

  __device__ void operator()(const Team& team, Index position) const {
    const Index bag = batch.index.bag_at(position);
    const auto& table = batch.tables.of_bag(bag).weights;
    const Index cols = batch.bags.skips(position) ? 0 : table.cols();
    float dot = 0;
    for_own_fragments(team, batch.bags.ids[position], cols, [&](Place at) {
      const Fragment row = load(table, at), d = load(batch.d_out, in_out(batch.tables, in_row(bag, at)));
      for_each_element([&](int i) { dot = mul_add(row[i], d[i], dot); });
    });
    dot = team.sum(dot);
    if (team.lane == 0) d_weights[position] = dot;
  }
};

}  // namespace trainkern::detail::gpu
