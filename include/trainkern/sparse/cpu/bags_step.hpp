#pragma once

// The backward and the update of many tables in one. An id's gradient is read from its bag's row of d_out.

#include <algorithm>
#include <new>
#include <string>
#include <type_traits>

#include "trainkern/sparse/table_bags.hpp"
#include "trainkern/sparse/table_step.hpp"

namespace trainkern::detail {

/// One step on checked arguments. Only the constructor and check_sums can fail, and they change nothing.
///
/// `tables` is as in table_bags.hpp, and has trains(table) too. D is the type of d_out.
template <class T, class Tables, class Id, class Offset, class D>
class BagsStep {
  using C = Compute<T>;

 public:
  BagsStep(const Tables& tables, const TableBags<C, Id, Offset>& bags, MatrixView<const D> d_out, Workspace& workspace,
           const Context& context)
      : tables_(tables), bags_(bags), context_(context) {
    check_id_count(bags.bags_per_table);
    Arena::allocate(workspace, [&](Arena& arena) { allocate(arena, d_out); });
    widen(d_out);
    describe_gradients();
    const auto ids_of = [&](Index table) { return bags_.all.ids.data() + bags_.of(table).start(0); };
    const auto trained = [padding = bags.all.padding_row](std::int64_t id) { return id != no_row && id != padding; };
    batch_.deal(ids_of, trained, context);
    for_all_table_bags(tables_, bags_, context_,
                       [&](Index table, Range range, Range cols) { trace_bags(table, range, cols); });
  }

  /// Throws NonFiniteGradient unless the sum for each id of each table passes.
  void check_sums(FiniteCheck check) const {
    const VectorView<const C> weights = bags_.all.weights;
    const double largest_weight = largest_magnitude_on(context_.isa, weights.data(), weights.size());
    const double terms = static_cast<double>(bags_.all.ids.size()) * (1 + largest_weight);
    if (std::isfinite(terms) && sums_are_safe(check, d_out_, terms, context_)) return;
    for (Index table = 0; table < tables_.size(); ++table) {
      const std::string name = "table " + std::to_string(table);
      check.path = name;
      check_each_sum(check, batch_, table);
    }
  }

  /// It reads the tables, so it comes before the update.
  void write_d_weights(C* d_weights) const {
    for_all_table_bags(tables_, bags_, context_, [&](Index table, Range range, Range cols) {
      dot_range(tables_[table], bags_.of(table), range, columns_of(d_out_, cols), d_weights, context_.isa);
    });
  }

  /// slotted(table) is that table's SlottedTable<T>.
  template <class Rule, class Slotted>
  void update(const Rule& rule, const RuleStep& step, const Slotted& slotted) const {
    for (Index table = 0; table < tables_.size(); ++table) new (slotted_ + table) SlottedTable<T>(slotted(table));
    update_batch<T>(rule, step, batch_, SlottedTables<T>{.tables = slotted_, .counted = rule.counts_rows()}, context_);
  }

 private:
  void allocate(Arena& arena, MatrixView<const D> d_out) {
    const auto shape_of = [&](Index table) {
      return BatchShape{.ids = tables_.trains(table) ? bags_.of(table).positions().size() : 0,
                        .cols = tables_[table].cols()};
    };
    const Index ids = bags_.all.ids.size();
    batch_.allocate(arena, tables_.size(), shape_of, /*unique=*/false, context_);
    slotted_ = arena.take<SlottedTable<T>>(tables_.size());
    bag_of_ = arena.take<Position>(ids);
    shares_ = arena.take<C>(bags_.all.pooling == Pooling::mean ? ids : 0);
    winners_ = arena.take<Index>(bags_.all.pooling == Pooling::max ? d_out.size() : 0);
    widened_ = arena.take<C>(std::is_same_v<D, C> ? 0 : d_out.size());
  }

  void widen(MatrixView<const D> d_out) {
    if constexpr (std::is_same_v<D, C>) {
      d_out_ = d_out;
    } else {
      const MatrixView<C> widened(widened_, d_out.rows(), d_out.cols());
      gather_all([d_out](Index bag) { return row_data(d_out, bag); }, widened, context_);
      d_out_ = widened;
    }
  }

  [[nodiscard]] MatrixView<Index> winners_of(Range cols) const {
    if (bags_.all.pooling != Pooling::max) return {};
    return columns_of(MatrixView<Index>(winners_, d_out_.rows(), d_out_.cols()), cols);
  }

  void describe_gradients() {
    const C* const factors = bags_.all.pooling == Pooling::mean ? shares_ : bags_.all.weights.data();
    Range cols;
    for (Index table = 0; table < tables_.size(); ++table) {
      cols = {cols.end, cols.end + tables_[table].cols()};
      const Index first = bags_.of(table).start(0);
      batch_.table(table).gradients = PositionGradients<C>{.rows = columns_of(d_out_, cols),
                                                           .bags = bag_of_ + first,
                                                           .factors = factors != nullptr ? factors + first : nullptr,
                                                           .winners = winners_of(cols)};
    }
  }

  /// Writes what leads from the positions of some bags back to their gradients.
  void trace_bags(Index table, Range range, Range cols) const {
    const auto bags = bags_.of(table);
    for (Index bag = range.begin; bag < range.end; ++bag)
      std::fill(bag_of_ + bags.offsets[bag], bag_of_ + bags.offsets[bag + 1], static_cast<Position>(bag));
    if (bags.pooling == Pooling::mean) {
      for (Index bag = range.begin; bag < range.end; ++bag)
        std::fill(shares_ + bags.offsets[bag], shares_ + bags.offsets[bag + 1], 1 / bags.divisor(bag));
    }
    if (bags.pooling == Pooling::max) find_winners<T>(tables_[table], bags, range, winners_of(cols));
  }

  const Tables& tables_;
  TableBags<C, Id, Offset> bags_;
  const Context& context_;
  MatrixView<const C> d_out_;
  SparseBatch<C> batch_;
  SlottedTable<T>* slotted_ = nullptr;
  Position* bag_of_ = nullptr;
  C* shares_ = nullptr;  // of a mean, for each position
  Index* winners_ = nullptr;
  C* widened_ = nullptr;  // a 16-bit d_out
};

}  // namespace trainkern::detail
