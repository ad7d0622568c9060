#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>

#include "trainkern/sparse/lazy_adam_step.hpp"

namespace trainkern {

/// Adam for an embedding table: a step reads and writes only the rows that its ids name.
///
/// It owns the moments, in Compute<T>, and the counts; the caller owns the table. With g the sum of a row's
/// gradients in input order, and t the step count or the row's own:
///
///   m = b1 m + (1 - b1) g,  v = b2 v + (1 - b2) g^2,  w -= lr sqrt(1 - b2^t) / (1 - b1^t) m / (sqrt(v) + eps)
///
/// A 16-bit table is rounded stochastically, since rounding to nearest would lose every small update.
template <class T>
class LazyAdam {
  static_assert(detail::Real<T>, "a table holds float, double, Eigen::half or Eigen::bfloat16");
  using C = Compute<T>;

 public:
  /// Throws Error on a bad option, or a size that is negative, overflows or cannot be allocated.
  LazyAdam(Index rows, Index cols, const AdamOptions& options = {})
      : rule_(detail::checked({"LazyAdam"}, options)), cols_(cols) {
    detail::Check{"LazyAdam"}.that(rows >= 0 && cols >= 0, "the shape ", rows, " x ", cols, " is negative");
    const Index row_size = detail::checked_product("LazyAdam", cols, 2);
    moments_ = detail::Buffer<C>(detail::checked_product("LazyAdam", rows, row_size));
    counts_ = detail::Buffer<std::int64_t>(rows);
  }

  /// Updates the rows that ids name. table is rows x cols; ids are int32 or int64; grads is ids x cols.
  ///
  /// Id -1 and padding rows are skipped, and an empty batch still counts as a step. Throws Error on a bad
  /// shape or id, or if grads overlaps the table or the moments, and NonFiniteGradient if a row's sum or
  /// its square is not finite. Then nothing has changed.
  template <class Ids = detail::Absent, class Grads = detail::Absent>
  void step(MatrixView<T> table, const Ids& ids, const Grads& grads, const Context& context = {}) {
    run(table, detail::read_ids(ids), detail::view_of<MatrixView<const C>>(grads), /*unique_ids=*/false, context);
  }

  void step(MatrixView<T> table, const SparseGradient<C>& gradient, const Context& context = {}) {
    run(table, gradient.ids(), gradient.values(), /*unique_ids=*/true, context);
  }

  /// Replaces the set of rows that steps leave alone. Throws Error on a row outside the table.
  template <class Ids = detail::Absent>
  void set_padding_rows(const Ids& ids) {
    const auto view = detail::read_ids(ids);
    detail::check_padding_rows({"LazyAdam::set_padding_rows"}, view, rows());
    detail::Buffer<std::int64_t> sorted(view.size());
    std::copy(view.begin(), view.end(), sorted.data());
    std::sort(sorted.data(), sorted.data() + sorted.size());
    padding_rows_.swap(sorted);
  }
  void set_padding_rows(std::initializer_list<std::int64_t> ids) {
    set_padding_rows(VectorView<const std::int64_t>(ids.begin(), static_cast<Index>(ids.size())));
  }

  /// Each throws Error on a value out of range, with nothing changed.
  void set_options(const AdamOptions& options) {
    rule_ = detail::AdamRule(detail::checked({"LazyAdam::set_options"}, options));
  }
  void set_learning_rate(double learning_rate) {
    set_options(detail::checked({"LazyAdam::set_learning_rate"}, detail::with_learning_rate(options(), learning_rate)));
  }
  void set_step_count(std::int64_t count) {
    step_count_ = detail::checked_step_count({"LazyAdam::set_step_count"}, count);
  }

  [[nodiscard]] const AdamOptions& options() const { return rule_.options(); }
  [[nodiscard]] std::int64_t step_count() const { return step_count_; }
  [[nodiscard]] Index rows() const { return counts_.size(); }
  [[nodiscard]] Index cols() const { return cols_; }

  /// rows x cols, writable so that a run can be resumed. The rows of the two interleave: mind row_stride().
  [[nodiscard]] MatrixView<C> momentum() { return moment(moments_.data(), 0); }
  [[nodiscard]] MatrixView<C> velocity() { return moment(moments_.data(), cols_); }
  [[nodiscard]] MatrixView<const C> momentum() const { return moment(moments_.data(), 0); }
  [[nodiscard]] MatrixView<const C> velocity() const { return moment(moments_.data(), cols_); }

  /// The updates that each row has had under BiasCorrection::per_row.
  [[nodiscard]] VectorView<std::int64_t> row_counts() { return {counts_.data(), rows()}; }
  [[nodiscard]] VectorView<const std::int64_t> row_counts() const { return {counts_.data(), rows()}; }

 private:
  template <class U>
  MatrixView<U> moment(U* moments, Index offset) const {
    if (moments == nullptr) return {moments, rows(), cols_};
    return {moments + offset, rows(), cols_, 2 * cols_};
  }

  template <class Id>
  void run(MatrixView<T> table, VectorView<const Id> ids, MatrixView<const C> grads, bool unique_ids,
           const Context& context) {
    const detail::Check check{"LazyAdam::step"};
    check.required("table", table, rows(), cols());
    const LazyAdamStep next{.step = detail::next_step(check, step_count_),
                            .options = options(),
                            .padding_rows = {padding_rows_.data(), padding_rows_.size()},
                            .unique_ids = unique_ids};
    const detail::AdamTable<T> slots{
        .weights = table, .momentum = momentum(), .velocity = velocity(), .counts = row_counts()};
    detail::step_table(check, slots, ids, grads, next, rule_, workspace_, context);
    step_count_ = next.step;
  }

  detail::AdamRule rule_;
  std::int64_t step_count_ = 0;
  Index cols_;
  detail::Buffer<C> moments_;  // a row's two moments lie side by side, which saves a TLB miss
  detail::Buffer<std::int64_t> counts_, padding_rows_;
  Workspace workspace_;
};

}  // namespace trainkern
