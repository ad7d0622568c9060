#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "trainkern/sparse/cpu/bags_step.hpp"
#include "trainkern/sparse/table_slots.hpp"

namespace trainkern {

/// The size of one table of an EmbeddingBags.
struct TableShape {
  Index rows = 0, cols = 0;
};

namespace detail {

/// An update rule over many tables that another class owns: what EmbeddingBags and its layer have in common.
template <class T, class Rule>
class BagsOptimizer {
  static_assert(Real<T>, "a table holds float, double, Eigen::half or Eigen::bfloat16");
  using C = Compute<T>;
  using Options = typename Rule::Options;

 public:
  [[nodiscard]] Index tables() const { return std::ssize(slots_); }

  /// Each throws Error on a value out of range, with nothing changed.
  void set_options(const Options& options) { rule_ = checked_rule<Rule>({"EmbeddingBags::set_options"}, options); }
  void set_learning_rate(double learning_rate) {
    rule_ = checked_rule<Rule>({"EmbeddingBags::set_learning_rate"}, with_learning_rate(options(), learning_rate));
  }
  void set_step_count(std::int64_t count) {
    step_count_ = checked_step_count({"EmbeddingBags::set_step_count"}, count);
  }

  [[nodiscard]] const Options& options() const { return rule_.options(); }
  [[nodiscard]] std::int64_t step_count() const { return step_count_; }

 protected:
  /// It allocates no slots yet.
  BagsOptimizer(const Check& check, std::span<const TableShape> shapes, const Options& options)
      : rule_(checked_rule<Rule>(check, options)) {
    slots_.reserve(shapes.size());
    for (const auto& [rows, cols] : shapes) {
      check.that(rows >= 0 && cols >= 0, "the shape ", rows, " x ", cols, " of table ", tables(), " is negative");
      slots_.emplace_back(Rule::kind, rows, cols);
    }
  }

  [[nodiscard]] std::size_t checked_table(const FunctionName& function, Index table) const {
    Check{function}.that(table >= 0 && table < tables(), "table is ", table, ", but there are ", tables(), " tables");
    return static_cast<std::size_t>(table);
  }

  /// `weights` is as `tables` in cpu/bags_step.hpp, and has writable(table) too.
  template <class Tables, class Id, class Offset, class D>
  void step_tables(const Check& check, const Tables& weights, VectorView<const Id> ids,
                   VectorView<const Offset> offsets, MatrixView<const D> d_out, const PoolOptions<C>& pool,
                   const Context& context) {
    assert_lookup_types<T, D>();
    const auto bags = checked_for_gradients(check, weights, ids, offsets, d_out, pool, context);
    const RuleStep rule_step = step_of(rule_, next_step(check, step_count_));
    if (options().check_finite) check_decay(check, rule_step.learning_rate, rule_step.weight_decay);
    for (Index table = 0; table < tables(); ++table) {
      TableSlots<C>& slots = slots_[static_cast<std::size_t>(table)];
      if (weights.trains(table)) slots.reserve_for(rule_);
      check.apart({{"d_out", d_out}}, {{"a slot", slots.view(0)}, {"a slot", slots.view(1)}});
    }

    const BagsStep<T, Tables, Id, Offset, D> step(weights, bags, d_out, workspace_, context);
    if (options().check_finite)
      step.check_sums({.function = check.function, .limit = gradient_limit<Rule, T>(rule_step)});
    if (pool.d_weights.given()) step.write_d_weights(pool.d_weights.data());
    step.update(rule_, rule_step,
                [&](Index table) { return slots_[static_cast<std::size_t>(table)].with(weights.writable(table)); });
    step_count_ = rule_step.number;
  }

  Rule rule_;
  std::int64_t step_count_ = 0;
  std::vector<TableSlots<C>> slots_;
  Workspace workspace_;
};

}  // namespace detail
}  // namespace trainkern
