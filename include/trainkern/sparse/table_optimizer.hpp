#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "trainkern/core/sparse_gradient.hpp"
#include "trainkern/sparse/table_slots.hpp"

namespace trainkern::detail {

/// What the functions of a TableOptimizer call themselves in an Error.
struct TableOptimizerNames {
  std::string_view name, step, set_padding_rows, set_options, set_learning_rate, set_step_count;
};

/// An update rule over a table that the caller owns: the public face of LazyAdam and LazyOptimizer.
template <class T, class Rule>
class TableOptimizer {
  static_assert(Real<T>, "a table holds float, double, Eigen::half or Eigen::bfloat16");
  using C = Compute<T>;
  using Options = typename Rule::Options;

 public:
  /// Updates the rows that ids name. table is rows x cols; ids are int32 or int64; grads is ids x cols.
  ///
  /// Id -1 and padding rows are skipped, and an empty batch still counts as a step. Throws Error on a bad
  /// shape or id, or if grads overlaps the table or the slots, and NonFiniteGradient if a row's sum or
  /// its square is not finite. Then nothing has changed.
  template <class Ids = Absent, class Grads = Absent>
  void step(MatrixView<T> table, const Ids& ids, const Grads& grads, const Context& context = {}) {
    run(table, read_ids(ids), view_of<MatrixView<const C>>(grads), /*unique_ids=*/false, context);
  }

  void step(MatrixView<T> table, const SparseGradient<C>& gradient, const Context& context = {}) {
    run(table, gradient.ids(), gradient.values(), /*unique_ids=*/true, context);
  }

  /// Replaces the set of rows that steps leave alone. Throws Error on a row outside the table.
  template <class Ids = Absent>
  void set_padding_rows(const Ids& ids) {
    const auto view = read_ids(ids);
    check_padding_rows({names_->set_padding_rows}, view, rows());
    Buffer<std::int64_t> sorted(view.size());
    std::copy(view.begin(), view.end(), sorted.data());
    std::sort(sorted.data(), sorted.data() + sorted.size());
    padding_rows_.swap(sorted);
  }
  void set_padding_rows(std::initializer_list<std::int64_t> ids) {
    set_padding_rows(VectorView<const std::int64_t>(ids.begin(), static_cast<Index>(ids.size())));
  }

  /// Each throws Error on a value out of range, with nothing changed.
  void set_options(const Options& options) { change_options({names_->set_options}, options); }
  void set_learning_rate(double learning_rate) {
    change_options({names_->set_learning_rate}, with_learning_rate(options(), learning_rate));
  }
  void set_step_count(std::int64_t count) { step_count_ = checked_step_count({names_->set_step_count}, count); }

  [[nodiscard]] const Options& options() const { return rule_.options(); }
  [[nodiscard]] std::int64_t step_count() const { return step_count_; }
  [[nodiscard]] Index rows() const { return slots_.rows(); }
  [[nodiscard]] Index cols() const { return cols_; }

  /// The updates that each row has had under BiasCorrection::per_row.
  [[nodiscard]] VectorView<std::int64_t> row_counts() { return slots_.row_counts(); }
  [[nodiscard]] VectorView<const std::int64_t> row_counts() const { return slots_.row_counts(); }

 protected:
  TableOptimizer(Index rows, Index cols, const Options& options, const TableOptimizerNames& names)
      : names_(&names), rule_(checked_rule<Rule>({names.name}, options)), cols_(cols), slots_(Rule::kind, rows, cols) {
    Check{names.name}.not_negative(rows, cols);
    checked_product(names.name, rows, checked_product(names.name, cols, max_slots));
    slots_.reserve_for(rule_);
  }

  [[nodiscard]] TableSlots<C>& slots() { return slots_; }
  [[nodiscard]] const TableSlots<C>& slots() const { return slots_; }

 private:
  void change_options(const Check& check, const Options& options) {
    const Rule rule = checked_rule<Rule>(check, options);
    slots_.reserve_for(rule);
    rule_ = rule;
  }

  template <class Id>
  void run(MatrixView<T> table, VectorView<const Id> ids, MatrixView<const C> grads, bool unique_ids,
           const Context& context) {
    const Check check{names_->step};
    check.required("table", table, rows(), cols());
    const TableStep next{.number = next_step(check, step_count_),
                         .padding_rows = {padding_rows_.data(), padding_rows_.size()},
                         .unique_ids = unique_ids};
    step_table(check, slots_.with(table), ids, grads, next, rule_, workspace_, context);
    step_count_ = next.number;
  }

  const TableOptimizerNames* names_;
  Rule rule_;
  std::int64_t step_count_ = 0;
  Index cols_;
  TableSlots<C> slots_;
  Buffer<std::int64_t> padding_rows_;
  Workspace workspace_;
};

}  // namespace trainkern::detail
