#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <type_traits>

#include "trainkern/core/sparse_gradient.hpp"
#include "trainkern/rules/rule_owner.hpp"
#include "trainkern/sparse/lazy_adam_step.hpp"

namespace trainkern {

/// An update rule for an embedding table: a step reads and writes only the rows that its ids name.
///
/// Options chooses the rule: AdamOptions, AdagradOptions, RowwiseAdagradOptions or SgdOptions. It owns the slots of
/// that rule, in Compute<T>, and the counts; the caller owns the table. The gradients of equal ids are summed first, in
/// input order. A 16-bit table is rounded stochastically, since rounding to nearest would lose every small update.
template <class T, class Options>
class LazyOptimizer : public detail::CountingRuleOwner<LazyOptimizer<T, Options>, Options> {
  static_assert(detail::Real<T>, "a table holds float, double, Eigen::half or Eigen::bfloat16");
  using C = Compute<T>;
  using Rule = detail::RuleFor<Options>;

 public:
  /// Throws Error on a bad option, or a size that is negative, overflows or cannot be allocated.
  LazyOptimizer(Index rows, Index cols, const Options& options = {})
      : LazyOptimizer::CountingRuleOwner(options), cols_(cols), slots_(Rule::kind, rows, cols, sizeof(C)) {
    detail::Check{name}.not_negative(rows, cols);
    detail::checked_product(name, rows, detail::checked_product(name, cols, detail::max_slots));
    slots_.reserve_for(this->rule_);
    if (Rule::kind.has_row_counts) slots_.reserve_row_counts();  // a resume may write them before it sets the options
  }

  /// Updates the rows that ids name. table is rows x cols; ids are int32 or int64; grads is ids x cols.
  ///
  /// Id -1 and padding rows are skipped, and an empty batch still counts as a step. Throws Error on a bad
  /// shape or id, or if grads overlaps the table or the slots, and NonFiniteGradient if a row's sum or
  /// its square is not finite. Then nothing has changed.
  template <class Ids = detail::Absent, class Grads = detail::Absent>
  void step(MatrixView<T> table, const Ids& ids, const Grads& grads, const Context& context = {}) {
    run(table, detail::read_ids(ids), detail::view_of<MatrixView<const C>>(grads), /*unique_ids=*/false, context);
  }

  /// The same, on a gradient whose equal ids have been merged already.
  void step(MatrixView<T> table, const SparseGradient<C>& gradient, const Context& context = {}) {
    run(table, gradient.ids(), gradient.values(), /*unique_ids=*/true, context);
  }

  /// Replaces the set of rows that steps leave alone. Throws Error on a row outside the table.
  template <class Ids = detail::Absent>
  void set_padding_rows(const Ids& ids) {
    const auto view = detail::read_ids(ids);
    detail::check_padding_rows({name, "set_padding_rows"}, view, rows());
    detail::Buffer<std::int64_t> sorted(view.size());
    std::copy(view.begin(), view.end(), sorted.data());
    std::sort(sorted.data(), sorted.data() + sorted.size());
    padding_rows_.swap(sorted);
  }
  void set_padding_rows(std::initializer_list<std::int64_t> ids) {
    set_padding_rows(VectorView<const std::int64_t>(ids.begin(), static_cast<Index>(ids.size())));
  }

  [[nodiscard]] Index rows() const { return slots_.rows(); }
  [[nodiscard]] Index cols() const { return cols_; }

  /// "momentum", "velocity" or "accumulator": rows x cols, but rows x 1 under row-wise Adagrad. It is writable so that
  /// a run can be resumed.
  ///
  /// The rows of two slots interleave: mind row_stride(). A slot is absent while the options do not need it. Throws
  /// Error if the rule has no such slot.
  [[nodiscard]] MatrixView<C> slot(std::string_view slot_name) { return named(slot_name); }
  [[nodiscard]] MatrixView<const C> slot(std::string_view slot_name) const { return named(slot_name); }
  [[nodiscard]] MatrixView<C> momentum() { return named("momentum"); }
  [[nodiscard]] MatrixView<C> velocity() { return named("velocity"); }
  [[nodiscard]] MatrixView<const C> momentum() const { return named("momentum"); }
  [[nodiscard]] MatrixView<const C> velocity() const { return named("velocity"); }

  /// The updates that each row has had under BiasCorrection::per_row.
  [[nodiscard]] VectorView<std::int64_t> row_counts() { return slots_.row_counts(); }
  [[nodiscard]] VectorView<const std::int64_t> row_counts() const { return slots_.row_counts(); }

 private:
  friend class detail::RuleOwner<LazyOptimizer, Options>;
  friend class detail::CountingRuleOwner<LazyOptimizer, Options>;
  static constexpr const char* name = std::is_same_v<Options, AdamOptions> ? "LazyAdam" : "LazyOptimizer";

  void prepare_for(const detail::Check& /*check*/, const Rule& rule) { slots_.reserve_for(rule); }

  [[nodiscard]] MatrixView<C> named(std::string_view slot_name) const {
    return slots_.view<C>(Rule::kind.slot_named({name, "slot"}, slot_name));
  }

  template <class Id>
  void run(MatrixView<T> table, VectorView<const Id> ids, MatrixView<const C> grads, bool unique_ids,
           const Context& context) {
    const detail::Check check{name, "step"};
    check.required("table", table, rows(), cols());
    const detail::TableStep next{.number = detail::next_step(check, this->step_count_),
                                 .padding_rows = {padding_rows_.data(), padding_rows_.size()},
                                 .unique_ids = unique_ids};
    detail::step_table(check, slots_.with(table), ids, grads, next, this->rule_, workspace_, context);
    this->step_count_ = next.number;
  }

  Index cols_;
  detail::Slots slots_;
  detail::Buffer<std::int64_t> padding_rows_;
  Workspace workspace_;
};

/// Adam for an embedding table. With g the sum of a row's gradients, and t the step count or the row's own:
///
///   m = b1 m + (1 - b1) g,  v = b2 v + (1 - b2) g^2,  w -= lr sqrt(1 - b2^t) / (1 - b1^t) m / (sqrt(v) + eps)
template <class T>
using LazyAdam = LazyOptimizer<T, AdamOptions>;

}  // namespace trainkern
