#pragma once

// A table's gradient in the form in which it came: ids, and a row for each bag.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <new>
#include <span>
#include <type_traits>

#include "trainkern/simd/streaming.hpp"
#include "trainkern/sparse/cpu/batch_update.hpp"
#include "trainkern/sparse/table_bags.hpp"

namespace trainkern::detail {

/// One table's columns of d_out, and where their copy goes.
template <class C>
struct TableColumns {
  Index first_col, cols;
  C* rows;
};

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/sparse/cpu/bag_gradient.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

/// Each position of the ids leads to the row of its bag, so no row is ever stored for an id.
template <class C>
struct BagGradient {
  VectorView<std::int64_t> ids = {};  ///< -1 for one that is skipped.
  PositionGradients<C> positions = {};
  double largest = 0;  ///< No element of a position's gradient has a larger magnitude.

  /// Merges equal ids into `sum`, with the bits that a step on this gradient would use.
  void add_to(SparseGradient<C>& sum, const Context& context) const {
    SparseGradientAccess::add(sum, VectorView<const std::int64_t>(ids), no_row, context,
                              [&](const Index* places, OwnedRows owned, auto sums) {
                                dispatch(context.isa, [&](auto target) {
                                  spread_positions(target, positions, {places, ids.size()}, owned, sums);
                                });
                              });
  }
};

/// Each table's rows lie together in the copy, so that its update reads them in order. Returns a bound on them.
template <class C, class D>
double copy_bag_rows(MatrixView<const D> d_out, std::span<const TableColumns<C>> tables, const Context& context) {
  SharedLargest largest;
  for_each_share(context, row_sharing(context, d_out.rows(), d_out.cols()), [&](Range bags) {
    largest.report(dispatch(context.isa, [&](auto target) { return copy_columns(target, d_out, bags, tables); }));
  });
  return largest.value();
}

TRAINKERN_DETAIL_PRECOMPILED(double copy_bag_rows(MatrixView<const float>, std::span<const TableColumns<float>>,
                                                  const Context&));

/// Whether gradients point into d_out, or have a copy of it so that they can outlive the call.
enum class GradientRowsAre { borrowed, copied };

/// The backward of a lookup in many tables, on checked arguments. Only the constructor can fail.
///
/// `tables` is as in table_bags.hpp, and has trains(table) too. The gradients live in the workspace.
template <class T, class Tables, class Id, class Offset, class D>
class BagsBackward {
  using C = Compute<T>;

 public:
  BagsBackward(const Tables& tables, const TableBags<C, Id, Offset>& bags, MatrixView<const D> d_out,
               GradientRowsAre rows, Workspace& workspace)
      : tables_(tables), bags_(bags), d_out_(d_out), copies_(rows == GradientRowsAre::copied || !std::is_same_v<D, C>) {
    check_id_count(bags.bags_per_table);
    Arena::allocate(workspace, [&](Arena& arena) { allocate(arena); });
  }

  /// One for each table. That of a table that does not train is empty.
  [[nodiscard]] const BagGradient<C>* gradients() const { return gradients_; }

  /// Writes the gradients. Their `largest` stays 0 unless it is wanted, or the copy of d_out yields it anyway.
  void run(bool wants_bound, const Context& context) const {
    for_all_table_bags(tables_, bags_, context, [&](Index table, Range range, Range /*cols*/) {
      if (tables_.trains(table)) index_positions(table, range);
    });
    double largest = copies_ ? copy_bag_rows<C>(d_out_, {copied_, copied_count_}, context) : 0;
    if constexpr (std::is_same_v<D, C>) {
      if (!copies_ && wants_bound) largest = largest_magnitude_in(d_out_, context);
    }
    const VectorView<const C> weights = bags_.all.weights;
    if (weights.size() > 0) largest *= largest_magnitude_on(context.isa, weights.data(), weights.size());
    for (Index table = 0; table < tables_.size(); ++table) gradients_[table].largest = largest;
  }

  /// It reads the tables, so it comes before their update.
  void write_d_weights(VectorView<C> d_weights, const Context& context) const {
    if (!d_weights.given()) return;
    for_all_table_bags(tables_, bags_, context, [&](Index table, Range range, Range cols) {
      dot_range(tables_[table], bags_.of(table), range, columns_of(d_out_, cols), d_weights.data(), context.isa);
    });
  }

 private:
  [[nodiscard]] bool has_factors() const { return bags_.all.pooling == Pooling::mean || bags_.all.weights.given(); }

  void allocate(Arena& arena) {
    gradients_ = arena.take<BagGradient<C>>(tables_.size());
    copied_ = arena.take<TableColumns<C>>(tables_.size());
    copied_count_ = 0;
    Range cols;
    for (Index table = 0; table < tables_.size(); ++table) {
      cols = {cols.end, cols.end + tables_[table].cols()};
      const Index id_count = tables_.trains(table) ? bags_.of(table).positions().size() : 0;
      const Index bag_count = tables_.trains(table) ? d_out_.rows() : 0;
      check_id_count(id_count);
      auto* const ids = arena.take<std::int64_t>(id_count);
      auto* const bags = arena.take<Position>(id_count);
      C* const factors = arena.take<C>(has_factors() ? id_count : 0);
      C* const rows = arena.take<C>(copies_ ? bag_count * cols.size() : 0);
      auto* const winners = arena.take<Index>(bags_.all.pooling == Pooling::max ? bag_count * cols.size() : 0);
      if (gradients_ == nullptr) continue;  // the arena is measuring

      PositionGradients<C> positions{.rows = {rows, copies_ ? bag_count : 0, cols.size()}, .bags = bags};
      if constexpr (std::is_same_v<D, C>) {
        if (!copies_) positions.rows = columns_of(d_out_, cols);
      }
      if (bags_.of(table).have_one_id_each()) positions.bags = nullptr;
      if (has_factors()) positions.factors = factors;
      if (bags_.all.pooling == Pooling::max) positions.winners = {winners, bag_count, cols.size()};
      new (gradients_ + table) BagGradient<C>{.ids = {ids, id_count}, .positions = positions};
      if (bag_count > 0) new (copied_ + copied_count_++) TableColumns<C>{cols.begin, cols.size(), rows};
    }
  }

  /// For the bags of `range`, writes the id, the bag and the factor of each position, and the winners of a max.
  void index_positions(Index table, Range range) const {
    const auto bags = bags_.of(table);
    const BagGradient<C>& gradient = gradients_[table];
    const Index first = bags.start(0);
    const Range positions{bags.start(range.begin) - first, bags.start(range.end) - first};
    std::int64_t* const ids = gradient.ids.data();
    convert_elements(bags.ids.data() + first + positions.begin, positions.size(), ids + positions.begin);
    if (bags.padding_row != no_row)
      std::replace(ids + positions.begin, ids + positions.end, std::int64_t{bags.padding_row}, std::int64_t{no_row});
    Position* const bag_of = gradient.positions.bags;
    for (Index bag = range.begin; bag_of != nullptr && bag < range.end; ++bag)
      std::fill(bag_of + (bags.offsets[bag] - first), bag_of + (bags.offsets[bag + 1] - first),
                static_cast<Position>(bag));
    for (Index bag = range.begin; has_factors() && bag < range.end; ++bag) {
      const C share = 1 / bags.divisor(bag);
      for (Index i = bags.start(bag); i < bags.start(bag + 1); ++i)
        gradient.positions.factors[i - first] = share * bags.weight(i);
    }
    if (bags.pooling == Pooling::max) find_winners<T>(tables_[table], bags, range, gradient.positions.winners);
  }

  const Tables& tables_;
  TableBags<C, Id, Offset> bags_;
  MatrixView<const D> d_out_;
  bool copies_;
  BagGradient<C>* gradients_ = nullptr;
  TableColumns<C>* copied_ = nullptr;
  std::size_t copied_count_ = 0;
};

}  // namespace trainkern::detail
