#pragma once

// The gradient of one weight, and whether that weight takes part in a step.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <string_view>

#include "trainkern/core/sparse_gradient.hpp"

namespace trainkern::detail {

/// What zero_grads and clear_grads have left behind, beyond the values.
struct GradientHistory {
  bool received = false;  ///< There has been a gradient since the start, or since clear_grads.
  bool cleared = false;   ///< The weight waits for a gradient, as clear_grads asks.
};

/// What a step works on: every row in order, or else the rows that `ids` name. Values are of the weight's Compute type.
struct GradientRows {
  const void* values = nullptr;
  const std::int64_t* ids = nullptr;
  Index count = 0;
  bool dense = false;

  [[nodiscard]] std::int64_t id(Index i) const { return dense ? i : ids[i]; }
};

/// A Gradient, whatever its scalar type.
class AnyGradient {
 public:
  /// Of the sum of the dense and the sparse part, which is not built.
  [[nodiscard]] virtual double squared_norm() const = 0;
  virtual void scale(double factor) = 0;
  /// Holds that sum within plus and minus `limit`. The ids must have been checked.
  virtual void clamp(double limit) = 0;
  /// Throws Error if the sparse part names a row that the weight lacks.
  virtual void check_ids(const Check& check, std::string_view path) const = 0;
  /// Dense if there is a dense gradient or `was_dense`, and otherwise lazy. It may allocate.
  virtual GradientRows rows_for_step(bool was_dense) = 0;

  void zero() {
    history_ = history();
    if (history_.received) history_.cleared = false;
    reset();
  }

  void clear() {
    history_ = GradientHistory{.cleared = true};
    reset();
  }

  /// Whether the weight takes part in the coming step of an optimizer that has stepped it before, or has not.
  [[nodiscard]] bool due(bool stepped_before) const {
    const bool steps_on_zeros = history_.received || stepped_before || embedding_;
    return (steps_on_zeros && !history_.cleared) || written();
  }

  void note_step(bool dense) {
    history_.received = true;
    left_over_ = false;
    lazy_ = lazy_ || !dense;
  }

  /// An embedding steps lazily from the start, so that steps before its first backward count too.
  void belongs_to_embedding() {
    embedding_ = true;
    lazy_ = true;
  }

  [[nodiscard]] GradientHistory history() const {
    return {.received = history_.received || (!left_over_ && written()), .cleared = history_.cleared};
  }

  /// Whether a step count tells all that matters of history().
  [[nodiscard]] bool history_follows_from(std::int64_t step_count) const {
    return !history_.cleared && (embedding_ || step_count > 0 || !history().received);
  }

  /// For a load: the values stay, but they come from another time, and say nothing about this one.
  void restore(GradientHistory history) {
    history_ = history;
    left_over_ = true;
    if (!has_nonzero()) reset();
  }

  /// For a load without an optimizer, which knows nothing of the history.
  void forget() { restore({.cleared = history_.cleared}); }

 protected:
  ~AnyGradient() = default;

  /// Whether anything has been put into it since reset(), or zeros that zero() left count as such.
  [[nodiscard]] virtual bool written() const = 0;
  [[nodiscard]] virtual bool has_nonzero() const = 0;
  virtual void reset_values() = 0;

  void reset() {
    left_over_ = false;
    reset_values();
  }

  GradientHistory history_;
  bool left_over_ = false, embedding_ = false, lazy_ = false;
};

/// A dense and a sparse part, each made on first use. The whole gradient is their sum.
///
/// Handing out a writable view must not count as a gradient, and a view may be kept and written much later. So only the
/// values can tell. A weight that waits for a gradient holds negative zeros: they compare and add as zeros do, and
/// any write shows, even one of zeros. For a lazy weight only a value other than zero counts.
template <class C>
class Gradient final : public AnyGradient {
 public:
  /// For a table whose ids are keys.
  static constexpr Index any_rows = -1;

  Gradient(Index rows, Index cols) : rows_(rows), cols_(cols) {}

  [[nodiscard]] Index dense_size() const { return rows_ * cols_; }
  [[nodiscard]] bool has_dense() const { return has_dense_; }
  [[nodiscard]] bool has_sparse() const { return sparse_ != nullptr; }

  C* dense() {
    if (!has_dense_) allocate_dense();
    return dense_.data();
  }
  SparseGradient<C>& sparse() {
    if (!sparse_) sparse_ = std::make_unique<SparseGradient<C>>(cols_);
    return *sparse_;
  }
  /// These need the part to be there.
  [[nodiscard]] const C* dense() const { return dense_.data(); }
  [[nodiscard]] const SparseGradient<C>& sparse() const { return *sparse_; }

  [[nodiscard]] bool dense_written() const;
  [[nodiscard]] bool sparse_written() const { return sparse_ && SparseGradientAccess::received(*sparse_); }

  [[nodiscard]] double squared_norm() const override;
  void scale(double factor) override;
  void clamp(double limit) override;
  void check_ids(const Check& check, std::string_view path) const override;
  GradientRows rows_for_step(bool was_dense) override;

  /// For a shard: the largest magnitude on any rank. It is scaled, clamped and reset with the values, so every rank's
  /// step can refuse the same gradient without asking the others.
  C largest_on_any_rank = 0;

 private:
  [[nodiscard]] bool written() const override { return sparse_written() || dense_written(); }
  [[nodiscard]] bool has_nonzero() const override { return has_sparse_rows() || dense_has_nonzero(); }
  void reset_values() override;

  [[nodiscard]] bool lazy() const { return lazy_ || sparse_written(); }
  [[nodiscard]] bool has_sparse_rows() const { return sparse_ && !sparse_->empty(); }
  [[nodiscard]] bool dense_has_nonzero() const;
  void allocate_dense();
  void fill_dense_with_zeros();
  void add_sparse_to(C* dense) const;

  Index rows_, cols_;
  bool has_dense_ = false;
  Buffer<C> dense_;
  std::unique_ptr<SparseGradient<C>> sparse_;
  Buffer<C> sum_;  // of both parts, for a dense step
};

template <class C>
bool Gradient<C>::dense_written() const {
  if (!has_dense_) return false;
  if (lazy()) return dense_has_nonzero();
  const auto is_written = [](C value) { return value != 0 || !std::signbit(value); };
  return dense_.size() == 0 || any_element(dense_.data(), dense_.size(), is_written);
}

template <class C>
bool Gradient<C>::dense_has_nonzero() const {
  return any_element(dense_.data(), dense_.size(), [](C value) { return value != 0; });
}

template <class C>
double Gradient<C>::squared_norm() const {
  double sum = sum_of_squares(dense_.data(), dense_.size());
  if (!has_sparse_rows()) return sum;
  if (sum == 0) return sparse_->squared_norm();  // the same bits as without a dense part
  check_ids({"squared_grad_norm"}, "a parameter");
  const auto values = sparse_->values();
  for (Index i = 0; i < values.rows(); ++i) {
    const C* const dense_row = dense_.data() + sparse_->ids()[i] * cols_;
    for (Index c = 0; c < cols_; ++c) {
      const double d = dense_row[c], s = values(i, c);
      sum += (d + s) * (d + s) - d * d;
    }
  }
  return sum < 0 ? 0 : sum;
}

template <class C>
void Gradient<C>::scale(double factor) {
  if (dense_written()) scale_elements(dense_.data(), dense_.size(), factor);
  if (sparse_) sparse_->scale(factor);
  scale_elements(&largest_on_any_rank, 1, factor);
}

template <class C>
void Gradient<C>::clamp(double limit) {
  const bool dense = dense_written();
  if (dense && has_sparse_rows()) {
    add_sparse_to(dense_.data());
    std::fill_n(sparse_->values().data(), sparse_->values().size(), C{0});
  }
  if (dense) clamp_elements(dense_.data(), dense_.size(), limit);
  if (sparse_) clamp_elements(sparse_->values().data(), sparse_->values().size(), limit);
  clamp_elements(&largest_on_any_rank, 1, limit);
}

template <class C>
void Gradient<C>::check_ids(const Check& check, std::string_view path) const {
  if (!sparse_ || rows_ == any_rows) return;
  for (const std::int64_t id : sparse_->ids())
    check.that(id >= 0 && id < rows_, "the gradient of ", path, " has the id ", id, ", but there are ", rows_, " rows");
}

template <class C>
GradientRows Gradient<C>::rows_for_step(bool was_dense) {
  if (!was_dense && lazy() && !dense_has_nonzero()) {
    const SparseGradient<C>& rows = sparse();
    return {.values = rows.values().data(), .ids = rows.ids().data(), .count = rows.size()};
  }
  const C* values = dense();
  if (has_sparse_rows()) {
    sum_ = dense_;
    add_sparse_to(sum_.data());
    values = sum_.data();
  }
  return {.values = values, .count = rows_, .dense = true};
}

template <class C>
void Gradient<C>::reset_values() {
  if (sparse_written() && !dense_has_nonzero()) lazy_ = true;
  if (sparse_) sparse_->clear();
  largest_on_any_rank = 0;
  if (has_dense_) fill_dense_with_zeros();
}

template <class C>
void Gradient<C>::allocate_dense() {
  dense_.resize_for_overwrite(dense_size());
  has_dense_ = true;
  fill_dense_with_zeros();
}

template <class C>
void Gradient<C>::fill_dense_with_zeros() {
  const bool waits = !history_.received || history_.cleared;
  if (waits && !lazy_) {
    fill_elements(dense_.data(), dense_.size(), -C{0});
  } else {
    dense_.zero();
  }
}

template <class C>
void Gradient<C>::add_sparse_to(C* dense) const {
  const auto values = sparse_->values();
  for (Index i = 0; i < values.rows(); ++i) add_elements(dense + sparse_->ids()[i] * cols_, row_data(values, i), cols_);
}

TRAINKERN_DETAIL_PRECOMPILED(class Gradient<float>);

}  // namespace trainkern::detail
