#pragma once

// The update of many tables on gradients that have not been merged.

#include <new>

#include "trainkern/sparse/cpu/bag_gradient.hpp"
#include "trainkern/sparse/table_step.hpp"

namespace trainkern::detail {

/// One table's part in such a step.
template <class T>
struct BagUpdate {
  const BagGradient<Compute<T>>* gradient;
  SlottedTable<T> table;
  RuleStep step;
};

/// One step of many tables. Its arrays lie in a workspace. Only the constructor and check_sums can fail, and they
/// change no table.
template <class T>
class BagsStep {
  using C = Compute<T>;

 public:
  BagsStep() = default;

  /// update_of(table) is a BagUpdate<T>.
  template <class UpdateOf>
  BagsStep(Index tables, const UpdateOf& update_of, Workspace& workspace, const Context& context) {
    const auto shape_of = [&](Index table) {
      const BagGradient<C>& gradient = *update_of(table).gradient;
      return BatchShape{.ids = gradient.ids.size(), .cols = gradient.positions.rows.cols()};
    };
    Arena::allocate(workspace, [&](Arena& arena) {
      batch_.allocate(arena, tables, shape_of, /*unique=*/false, context);
      slotted_ = arena.take<SlottedTable<T>>(tables);
      gradients_ = arena.take<BagGradient<C>>(tables);
    });
    for (Index table = 0; table < tables; ++table) {
      const BagUpdate<T> update = update_of(table);
      new (slotted_ + table) SlottedTable<T>(update.table);
      new (gradients_ + table) BagGradient<C>(*update.gradient);
      batch_.table(table).gradients = update.gradient->positions;
      batch_.table(table).step = update.step;
    }
    const auto ids_of = [this](Index table) { return gradients_[table].ids.data(); };
    batch_.partition(
        ids_of, [](std::int64_t id) { return id != no_row; }, context);
  }

  /// Whether check_sums is sure to pass.
  [[nodiscard]] bool is_safe(Index table, const FiniteCheck& check) const {
    return sums_are_safe(check, gradients_[table].largest, gradients_[table].ids.size());
  }
  /// Throws NonFiniteGradient unless the sum for each id of a table passes.
  void check_sums(Index table, const FiniteCheck& check) const { check_each_sum(check, batch_, table); }

  template <class Rule>
  void run(const Rule& rule, const Context& context) const {
    update_batch<T>(rule, batch_, SlottedTables<T>{.tables = slotted_, .counted = rule.counts_rows()}, context);
  }

 private:
  SparseBatch<C> batch_;
  SlottedTable<T>* slotted_ = nullptr;
  BagGradient<C>* gradients_ = nullptr;
};

}  // namespace trainkern::detail
