#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "trainkern/core/seed_generator.hpp"
#include "trainkern/rules/rule_owner.hpp"
#include "trainkern/sparse/cpu/bags_step.hpp"
#include "trainkern/sparse/uniform.hpp"

namespace trainkern {

/// Many embedding tables, of any sizes and widths, that are looked up in one call and stepped in one.
///
/// Options chooses the rule: AdamOptions, AdagradOptions, RowwiseAdagradOptions or SgdOptions. It owns the weights and
/// the slots of that rule.
template <class T, class Options = AdamOptions>
class EmbeddingBags : public detail::CountingRuleOwner<EmbeddingBags<T, Options>, Options> {
  static_assert(detail::Real<T>, "a table holds float, double, Eigen::half or Eigen::bfloat16");
  using C = Compute<T>;
  using Rule = detail::RuleFor<Options>;

 public:
  /// The weights start uniform within +-0.05, as those of an Embedding with the generator's next key do.
  ///
  /// Throws Error on a bad option, or a size that is negative, overflows or cannot be allocated.
  EmbeddingBags(std::span<const TableShape> shapes, SeedGenerator seeds, const Options& options = {})
      : EmbeddingBags::CountingRuleOwner(options) {
    detail::check_shapes({name}, shapes);
    tables_.reserve(shapes.size());
    for (const TableShape& shape : shapes) {
      Table& table =
          tables_.emplace_back(Table{.shape = shape, .slots = {Rule::kind, shape.rows, shape.cols, sizeof(C)}});
      table.weights.resize_for_overwrite(detail::checked_product(name, shape.rows, shape.cols));
      detail::fill_as_embedding(table.weights.data(), table.weights.size(), seeds.next());
      table.slots.reserve_for(this->rule_);
    }
  }
  EmbeddingBags(std::initializer_list<TableShape> shapes, SeedGenerator seeds, const Options& options = {})
      : EmbeddingBags(std::span(shapes.begin(), shapes.size()), std::move(seeds), options) {}

  /// out.row(b) = the pooled rows of bag b of each table, side by side.
  ///
  /// out is bags x cols(), in T or Compute<T>. ids and offsets are int32 or int64. offsets has tables x bags + 1
  /// elements: the bags of table 0, then those of table 1. Offsets of {} mean one id in each bag, so that ids is tables
  /// x bags. The rest is as in pooled_lookup. Throws Error on a bad shape, id or offset, with its table and position,
  /// before anything is written.
  template <class Ids = detail::Absent, class Offsets = detail::Absent, class Out = detail::Absent>
  void lookup(const Ids& ids, const Offsets& offsets, Out&& out, const PoolOptions<C>& pool = {},
              const Context& context = {}) const {
    detail::look_up_bags<T>({name, "lookup"}, Weights{tables_}, detail::read_ids(ids), detail::read_ids(offsets),
                            detail::write_matrix<T>(std::forward<Out>(out)), pool, context);
  }

  /// The backward of that lookup and the update in one. d_out is as out. pool.d_weights is overwritten, if given.
  ///
  /// The gradients of equal ids are summed first, in input order. Throws as lookup does, and NonFiniteGradient if a
  /// row's sum or its square is not finite. Then nothing has changed.
  template <class Ids = detail::Absent, class Offsets = detail::Absent, class DOut = detail::Absent>
  void step(const Ids& ids, const Offsets& offsets, const DOut& d_out, const PoolOptions<C>& pool = {},
            const Context& context = {}) {
    run_step(detail::read_ids(ids), detail::read_ids(offsets), detail::read_matrix<T>(d_out), pool, context);
  }

  [[nodiscard]] Index tables() const { return std::ssize(tables_); }
  /// The columns of all tables.
  [[nodiscard]] Index cols() const { return detail::total_cols(Weights{tables_}); }

  /// The state of a table, writable so that a run can be resumed. Each throws Error if there is no such table or slot.
  [[nodiscard]] MatrixView<T> table(Index table) { return at(table).view(); }
  [[nodiscard]] MatrixView<const T> table(Index table) const { return at(table).view(); }
  /// "momentum", "velocity" or "accumulator": rows x cols, but rows x 1 under row-wise Adagrad. It is absent if the
  /// options do not need it.
  [[nodiscard]] MatrixView<C> slot(Index table, std::string_view slot_name) { return at(table).slot(slot_name); }
  [[nodiscard]] MatrixView<const C> slot(Index table, std::string_view slot_name) const {
    return at(table).slot(slot_name);
  }
  /// The updates that each row has had. It is empty unless the options have asked for BiasCorrection::per_row.
  [[nodiscard]] VectorView<std::int64_t> row_counts(Index table) { return at(table).slots.row_counts(); }
  [[nodiscard]] VectorView<const std::int64_t> row_counts(Index table) const { return at(table).slots.row_counts(); }

  /// All the memory held: weights, slots and scratch.
  [[nodiscard]] Index bytes() const {
    Index bytes = gradients_.bytes() + workspace_.bytes();
    for (const Table& table : tables_) bytes += table.weights.bytes() + table.slots.bytes();
    return bytes;
  }

 private:
  friend class detail::RuleOwner<EmbeddingBags, Options>;
  friend class detail::CountingRuleOwner<EmbeddingBags, Options>;
  static constexpr const char* name = "EmbeddingBags";

  struct Table {
    TableShape shape;
    detail::Slots slots;
    mutable detail::Buffer<T> weights = {};

    [[nodiscard]] MatrixView<T> view() const { return {weights.data(), shape.rows, shape.cols}; }
    [[nodiscard]] MatrixView<C> slot(std::string_view slot_name) const {
      return slots.template view<C>(Rule::kind.slot_named({name}, slot_name));
    }
  };

  /// The tables, in the form that the functions of table_bags.hpp take.
  struct Weights {
    const std::vector<Table>& tables;

    [[nodiscard]] Index size() const { return std::ssize(tables); }
    MatrixView<const T> operator[](Index table) const { return tables[static_cast<std::size_t>(table)].view(); }
    [[nodiscard]] static bool trains(Index /*table*/) { return true; }
  };

  [[nodiscard]] const Table& at(Index table) const { return tables_[detail::checked_table({name}, table, tables())]; }

  void prepare_for(const detail::Check& /*check*/, const Rule& rule) {
    for (Table& table : tables_) table.slots.reserve_for(rule);
  }

  template <class Id, class Offset, class D>
  void run_step(VectorView<const Id> ids, VectorView<const Offset> offsets, MatrixView<const D> d_out,
                const PoolOptions<C>& pool, const Context& context) {
    using namespace detail;
    const Check check{name, "step"};
    const Weights weights{tables_};
    const auto bags = checked_for_gradients<T>(check, weights, ids, offsets, d_out, pool, context);
    const RuleStep rule_step = step_of(this->rule_, next_step(check, this->step_count_));
    const bool check_finite = this->options().check_finite;
    if (check_finite) check_decay(check, rule_step.learning_rate, rule_step.weight_decay);
    for (const Table& table : tables_)
      check.apart({{"d_out", d_out}},
                  {{"a slot", table.slots.template view<C>(0)}, {"a slot", table.slots.template view<C>(1)}});

    const BagsBackward<T, Weights, Id, Offset, D> backward(weights, bags, d_out, GradientRowsAre::borrowed, gradients_);
    backward.run(check_finite, context);
    const auto update_of = [&](Index number) {
      const Table& table = tables_[static_cast<std::size_t>(number)];
      BagUpdate<T> update{
          .gradient = backward.gradients() + number, .table = table.slots.with(table.view()), .step = rule_step};
      update.step.rounding_seed ^= hash_key(number);
      return update;
    };
    const BagsStep<T> step(tables(), update_of, workspace_, context);
    for (Index table = 0; check_finite && table < tables(); ++table) {
      const FiniteCheck finite{.function = check.function, .limit = gradient_limit<Rule, T>(rule_step)};
      if (!step.is_safe(table, finite))
        step.check_sums(table,
                        {.function = finite.function, .path = "table " + std::to_string(table), .limit = finite.limit});
    }

    backward.write_d_weights(pool.d_weights, context);
    step.run(this->rule_, context);
    this->step_count_ = rule_step.number;
  }

  std::vector<Table> tables_;
  Workspace gradients_, workspace_;
};

}  // namespace trainkern
