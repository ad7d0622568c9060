#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "trainkern/core/seed_generator.hpp"
#include "trainkern/sparse/adam_rule.hpp"
#include "trainkern/sparse/bags_optimizer.hpp"
#include "trainkern/sparse/uniform.hpp"

namespace trainkern {

/// Many embedding tables, of any sizes and widths, that are looked up in one call and stepped in one.
///
/// Options chooses the rule: AdamOptions, RowwiseAdagradOptions or SgdOptions. It owns the weights and the slots of
/// that rule. sparse/bags_optimizer.hpp has its functions for the options and the step count.
template <class T, class Options = AdamOptions>
class EmbeddingBags : public detail::BagsOptimizer<T, detail::RuleFor<Options>> {
  using C = Compute<T>;
  using Rule = detail::RuleFor<Options>;

 public:
  /// The weights start uniform within +-0.05, as those of an Embedding with the generator's next key do.
  ///
  /// Throws Error on a bad option, or a size that is negative, overflows or cannot be allocated.
  EmbeddingBags(std::span<const TableShape> shapes, SeedGenerator seeds, const Options& options = {})
      : detail::BagsOptimizer<T, Rule>({"EmbeddingBags"}, shapes, options) {
    tables_.reserve(shapes.size());
    for (const TableShape& shape : shapes) {
      Table& table = tables_.emplace_back(Table{.shape = shape});
      table.weights.resize_for_overwrite(detail::checked_product("EmbeddingBags", shape.rows, shape.cols));
      detail::fill_as_embedding(table.weights.data(), table.weights.size(), seeds.next());
    }
    for (auto& slots : this->slots_) slots.reserve_for(this->rule_);
  }
  EmbeddingBags(std::initializer_list<TableShape> shapes, SeedGenerator seeds, const Options& options = {})
      : EmbeddingBags(std::span(shapes.begin(), shapes.size()), std::move(seeds), options) {}

  /// out.row(b) = the pooled rows of bag b of each table, side by side.
  ///
  /// out is bags x cols(), in T or Compute<T>. ids and offsets are int32 or int64. offsets has tables x bags + 1
  /// elements: the bags of table 0, then those of table 1. The rest is as in pooled_lookup. Throws Error on a bad
  /// shape, id or offset, with its table and position, before anything is written.
  template <class Ids = detail::Absent, class Offsets = detail::Absent, class Out = detail::Absent>
  void lookup(const Ids& ids, const Offsets& offsets, Out&& out, const PoolOptions<C>& pool = {},
              const Context& context = {}) const {
    detail::look_up_bags<T>({"EmbeddingBags::lookup"}, Weights{tables_}, detail::read_ids(ids),
                            detail::read_ids(offsets), detail::write_matrix<T>(std::forward<Out>(out)), pool, context);
  }

  /// The backward of that lookup and the update in one. d_out is as out. pool.d_weights is overwritten, if given.
  ///
  /// The gradients of equal ids are summed first, in input order. Throws as lookup does, and NonFiniteGradient if a
  /// row's sum or its square is not finite. Then nothing has changed.
  template <class Ids = detail::Absent, class Offsets = detail::Absent, class DOut = detail::Absent>
  void step(const Ids& ids, const Offsets& offsets, const DOut& d_out, const PoolOptions<C>& pool = {},
            const Context& context = {}) {
    this->step_tables({"EmbeddingBags::step"}, Weights{tables_}, detail::read_ids(ids), detail::read_ids(offsets),
                      detail::read_matrix<T>(d_out), pool, context);
  }

  /// The columns of all tables.
  [[nodiscard]] Index cols() const { return detail::total_cols(Weights{tables_}); }

  /// The state of a table, writable so that a run can be resumed. Each throws Error if there is no such table or slot.
  [[nodiscard]] MatrixView<T> table(Index table) { return tables_[number_of(table)].view(); }
  [[nodiscard]] MatrixView<const T> table(Index table) const { return tables_[number_of(table)].view(); }
  /// "momentum" or "velocity", rows x cols, or "accumulator", rows x 1. It is absent if the options do not need it.
  [[nodiscard]] MatrixView<C> slot(Index table, std::string_view name) {
    return reserved_slots(table).view(Rule::kind.slot_named({"EmbeddingBags"}, name));
  }
  [[nodiscard]] MatrixView<const C> slot(Index table, std::string_view name) const {
    return this->slots_[number_of(table)].view(Rule::kind.slot_named({"EmbeddingBags"}, name));
  }
  /// Empty but under BiasCorrection::per_row.
  [[nodiscard]] VectorView<std::int64_t> row_counts(Index table) { return reserved_slots(table).row_counts(); }
  [[nodiscard]] VectorView<const std::int64_t> row_counts(Index table) const {
    return this->slots_[number_of(table)].row_counts();
  }

  /// All the memory held: weights, slots and scratch.
  [[nodiscard]] Index bytes() const {
    Index bytes = this->workspace_.bytes();
    for (const Table& table : tables_) bytes += table.weights.bytes();
    for (const auto& slots : this->slots_) bytes += slots.bytes();
    return bytes;
  }

 private:
  struct Table {
    TableShape shape;
    mutable detail::Buffer<T> weights = {};

    [[nodiscard]] MatrixView<T> view() const { return {weights.data(), shape.rows, shape.cols}; }
  };

  /// For the functions that this class shares with its layer.
  struct Weights {
    const std::vector<Table>& tables;

    [[nodiscard]] Index size() const { return std::ssize(tables); }
    MatrixView<const T> operator[](Index table) const { return writable(table); }
    [[nodiscard]] MatrixView<T> writable(Index table) const { return tables[static_cast<std::size_t>(table)].view(); }
    [[nodiscard]] static bool trains(Index /*table*/) { return true; }
  };

  [[nodiscard]] std::size_t number_of(Index table) const { return this->checked_table("EmbeddingBags", table); }

  /// The options may have changed since the last step.
  detail::TableSlots<C>& reserved_slots(Index table) {
    detail::TableSlots<C>& slots = this->slots_[number_of(table)];
    slots.reserve_for(this->rule_);
    return slots;
  }

  std::vector<Table> tables_;
};

}  // namespace trainkern
