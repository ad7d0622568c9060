#pragma once

// The gradient of one weight, and the flags that say whether there is one.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string_view>
#include <vector>

#include "trainkern/core/element_pass.hpp"
#include "trainkern/core/sparse_gradient.hpp"
#include "trainkern/module/edit.hpp"
#include "trainkern/module/pending_rows.hpp"

namespace trainkern::detail {

/// A step skips a weight without a gradient, and updates one with only a sparse gradient lazily.
enum class GradientKind : std::uint8_t { none, sparse, dense };

/// A Gradient, whatever its scalar type. Work that it adds to an ElementPass is complete only after finish().
class AnyGradient {
 public:
  [[nodiscard]] virtual GradientKind kind() const = 0;
  /// The kind that the next backward will most likely give it: sparse if it has ever had a sparse part.
  [[nodiscard]] virtual GradientKind usual_kind() const = 0;

  /// Adds to the pass the squared norm of dense part + sparse part, without building that sum.
  virtual void add_squared_norm(ElementPass<>& pass) const = 0;
  /// Merges the pending rows, and throws Error if the sparse part names a row that the weight lacks.
  virtual void check_ids(const Check& check, std::string_view path, const Context& context = {}) const = 0;
  /// Neither can fail after check_ids. clamp limits each element of the whole gradient to [-limit, limit].
  virtual void scale(double factor, ElementPass<>& pass) = 0;
  virtual void clamp(double limit, ElementPass<>& pass) = 0;

  /// Null unless the whole gradient is one backward's pending rows.
  [[nodiscard]] virtual const PendingRows* only_pending_rows() const = 0;
  /// The whole gradient, checked as by check_ids. It may allocate.
  virtual GradientRows rows_for_step(const Check& check, std::string_view path, const Context& context) = 0;
  /// Throws NonFiniteGradient unless each value in `rows`, and its square, is finite.
  virtual void check_finite(const Check& check, const GradientRows& rows) const = 0;
  /// Adding to the gradient is refused from now until it is zeroed or cleared.
  virtual void mark_used() = 0;

  /// Sets the gradient to zeros of its current kind, so a weight that had one is still updated by the next step.
  void zero(ElementPass<>& pass) {
    reset(kind(), pass);
    if (zeros_ != GradientKind::none) cleared_ = false;
  }
  /// Leaves the weight without a gradient, so the next step skips it.
  void clear(ElementPass<>& pass) {
    reset(GradientKind::none, pass);
    cleared_ = true;
  }
  /// Whether it was last emptied by clear(). A run that is saved just after a step will most likely do that again.
  [[nodiscard]] bool cleared() const { return cleared_; }

  /// For a load: sets which kind of zero gradient the weight has. Values that no step has used yet are kept.
  void restore(GradientKind zeros, bool cleared = false) {
    ElementPass pass(Context{.isa = Isa::portable});
    if (used_) reset(zeros, pass);
    pass.finish();
    zeros_ = cleared ? GradientKind::none : zeros;
    cleared_ = cleared;
  }

  /// Expired unless a living optimizer updates this weight.
  std::weak_ptr<const void> optimizer;

 protected:
  ~AnyGradient() = default;

  virtual void reset(GradientKind zeros, ElementPass<>& pass) = 0;

  GradientKind zeros_ = GradientKind::none;  // the kind of zero gradient that zero() has left
  bool used_ = false;                        // by a step, since the last reset
  bool cleared_ = false;
};

/// A dense and a sparse part, each made on first use, and pending rows. The whole gradient is their sum.
template <class C>
class Gradient final : public AnyGradient {
 public:
  /// The row count of a hash table, whose ids are keys and so have no range to check.
  static constexpr Index any_rows = -1;

  Gradient(Index rows, Index cols) : rows_(rows), cols_(cols) {}

  [[nodiscard]] GradientKind kind() const override {
    if (zeros_ == GradientKind::dense || dense_written()) return GradientKind::dense;
    return sparse_written() ? GradientKind::sparse : zeros_;
  }
  [[nodiscard]] GradientKind usual_kind() const override {
    return sparse_ ? GradientKind::sparse : GradientKind::dense;
  }
  /// Whether that part has been written since the last reset.
  [[nodiscard]] bool dense_written() const { return dense_written_ || (edit_outlived_reset_ && dense_has_nonzero()); }
  [[nodiscard]] bool sparse_written() const {
    return sparse_ && (!sparse_->pending.empty() || SparseGradientAccess::received(sparse_->merged));
  }

  [[nodiscard]] Index dense_size() const { return rows_ * cols_; }
  /// Absent until allocate_dense().
  [[nodiscard]] MatrixView<const C> dense() const {
    return dense_allocated_ ? MatrixView<const C>(dense_.data(), rows_, cols_) : MatrixView<const C>();
  }
  void allocate_dense();

  /// To write to the dense part, call prepare_dense(), which can throw, and afterwards mark_dense_written().
  MatrixView<C> prepare_dense();
  void mark_dense_written() { dense_written_ = true; }
  [[nodiscard]] Edit<MatrixView<C>, false> edit_dense();

  /// The sparse part, with the pending rows merged into it. The const overload requires sparse_allocated().
  SparseGradient<C>& sparse();
  [[nodiscard]] const SparseGradient<C>& sparse() const;
  [[nodiscard]] bool sparse_allocated() const { return sparse_ != nullptr; }

  /// Makes room for that many calls of add_pending, which then cannot fail.
  void prepare_pending(std::size_t count);
  void add_pending(PendingRows rows) { sparse_->pending.push_back(std::move(rows)); }
  void merge_pending(const Context& context) const;
  /// For PendingBatch::add_to.
  [[nodiscard]] SparseGradient<C>& merged_rows() { return sparse_->merged; }

  void add_squared_norm(ElementPass<>& pass) const override;
  void check_ids(const Check& check, std::string_view path, const Context& context = {}) const override;
  void scale(double factor, ElementPass<>& pass) override;
  void clamp(double limit, ElementPass<>& pass) override;
  [[nodiscard]] const PendingRows* only_pending_rows() const override;
  GradientRows rows_for_step(const Check& check, std::string_view path, const Context& context) override;
  void check_finite(const Check& check, const GradientRows& rows) const override;
  void mark_used() override;

  /// For a shard: the largest magnitude on any rank. It is scaled, clamped and reset with the values, so every rank's
  /// step can refuse the same gradient without asking the others.
  C largest_on_any_rank = 0;

 private:
  struct Sparse {
    explicit Sparse(Index cols) : merged(cols) {}

    SparseGradient<C> merged;
    std::vector<PendingRows> pending;  // they came after the merged ones
    std::mutex merging;                // several threads may read a const gradient
    Buffer<C> with_dense;              // the sum of both parts, for a dense step
  };

  void reset(GradientKind zeros, ElementPass<>& pass) override;

  [[nodiscard]] bool has_sparse_rows() const { return sparse_ && !sparse_->merged.empty(); }
  [[nodiscard]] bool dense_has_nonzero() const;
  /// What some elements of the sparse part add to the squared norm of the dense part.
  [[nodiscard]] double squares_beside_dense(Range elements) const;
  /// sum = the dense part + the sparse part. `sum` may be the dense part itself.
  void add_parts(C* sum, const Context& context) const;

  bool dense_allocated_ = false, dense_written_ = false;
  bool edit_outlived_reset_ = false;  // an edit was open at the last reset, so only the values show later writes
  Index rows_, cols_;
  std::unique_ptr<Sparse> sparse_;
  Buffer<C> dense_;
  OpenEdits edits_;
};

template <class C>
void Gradient<C>::allocate_dense() {
  if (!dense_allocated_) dense_ = Buffer<C>(dense_size());
  dense_allocated_ = true;
}

template <class C>
MatrixView<C> Gradient<C>::prepare_dense() {
  if (used_) refuse_used_gradient();
  allocate_dense();
  return {dense_.data(), rows_, cols_};
}

template <class C>
Edit<MatrixView<C>, false> Gradient<C>::edit_dense() {
  Edit<MatrixView<C>, false> edit(prepare_dense(), edits_.open());
  mark_dense_written();
  return edit;
}

template <class C>
SparseGradient<C>& Gradient<C>::sparse() {
  if (!sparse_) {
    sparse_ = std::make_unique<Sparse>(cols_);
    SparseGradientAccess::set_used(sparse_->merged, used_);
  }
  merge_pending({});
  return sparse_->merged;
}

template <class C>
const SparseGradient<C>& Gradient<C>::sparse() const {
  merge_pending({});
  return sparse_->merged;
}

template <class C>
void Gradient<C>::prepare_pending(std::size_t count) {
  if (used_) refuse_used_gradient();
  if (!sparse_) sparse();
  sparse_->pending.reserve(sparse_->pending.size() + count);
}

/// Merging changes the gradient's form and not its value, so it is allowed after a step too.
template <class C>
void Gradient<C>::merge_pending(const Context& context) const {
  if (!sparse_) return;
  const std::scoped_lock guard(sparse_->merging);
  std::vector<PendingRows>& pending = sparse_->pending;
  if (pending.empty()) return;
  SparseGradientAccess::set_used(sparse_->merged, false);
  // Each entry is removed as soon as it is merged, so that an exception cannot make it count twice.
  while (!pending.empty()) {
    const PendingRows& oldest = pending.front();
    oldest.batch->add_to(const_cast<Gradient&>(*this), oldest.table, context);
    pending.erase(pending.begin());
  }
  SparseGradientAccess::set_used(sparse_->merged, used_);
}

template <class C>
bool Gradient<C>::dense_has_nonzero() const {
  return any_element(dense_.data(), dense_.size(), [](C value) { return value != 0; });
}

template <class C>
void Gradient<C>::add_squared_norm(ElementPass<>& pass) const {
  merge_pending(pass.context());
  const bool has_dense = kind() == GradientKind::dense && dense_allocated_;
  if (has_dense) pass.add(squaring(dense_.data(), dense_.size()));
  if (!has_sparse_rows()) return;
  const MatrixView<const C> rows = sparse_->merged.values();
  if (!has_dense) return pass.add(squaring(rows.data(), rows.size()));
  check_ids({"squared_grad_norm"}, "a parameter");
  const auto run = [](const ElementJob& job, Range piece) {
    return static_cast<const Gradient*>(job.subject)->squares_beside_dense(piece);
  };
  pass.add({.run = run, .subject = const_cast<Gradient*>(this), .count = rows.size(), .argument = 0});
}

/// (d + s)^2 - d^2 = s^2 + 2 d s, so a dense part of zeros changes no bit.
template <class C>
double Gradient<C>::squares_beside_dense(Range elements) const {
  const SparseGradient<C>& rows = sparse_->merged;
  double products = 0;
  for (Index first = elements.begin; first < elements.end;) {
    const Index col = first % cols_;
    const Index count = std::min(cols_ - col, elements.end - first);
    const C* const dense = dense_.data() + rows.ids()[first / cols_] * cols_ + col;
    const C* const sparse = rows.values().data() + first;
    products += sum_of_terms(count, [&](Index i) { return double{dense[i]} * double{sparse[i]}; });
    first += count;
  }
  const double squares = sum_of_squares(rows.values().data() + elements.begin, elements.size());
  return std::isfinite(squares) ? squares + 2 * products : squares;
}

template <class C>
void Gradient<C>::check_ids(const Check& check, std::string_view path, const Context& context) const {
  merge_pending(context);
  if (!sparse_ || rows_ == any_rows) return;
  const Index rows = rows_;
  for (const std::int64_t id : sparse_->merged.ids()) {
    if (id < 0 || id >= rows)
      fail(check.function, "the gradient of ", path, " has the id ", id, ", but there are ", rows, " rows");
  }
}

template <class C>
void Gradient<C>::scale(double factor, ElementPass<>& pass) {
  const MatrixView<C> rows = sparse_ ? sparse().values() : MatrixView<C>();
  if (has_sparse_rows()) pass.add_change(changing<scale_elements<C>>(rows.data(), rows.size(), factor));
  if (kind() == GradientKind::dense) pass.add_change(changing<scale_elements<C>>(dense_.data(), dense_.size(), factor));
  scale_elements(&largest_on_any_rank, 1, factor);
}

template <class C>
void Gradient<C>::clamp(double limit, ElementPass<>& pass) {
  const MatrixView<C> rows = sparse_ ? sparse().values() : MatrixView<C>();
  if (dense_written()) {
    if (has_sparse_rows()) add_parts(dense_.data(), pass.context());
    pass.add_change(changing<zero_elements<C>>(rows.data(), rows.size()));
    pass.add_change(changing<clamp_elements<C>>(dense_.data(), dense_.size(), limit));
  } else {
    pass.add_change(changing<clamp_elements<C>>(rows.data(), rows.size(), limit));
  }
  clamp_elements(&largest_on_any_rank, 1, limit);
}

template <class C>
const PendingRows* Gradient<C>::only_pending_rows() const {
  const bool alone = sparse_ && sparse_->pending.size() == 1 && !has_sparse_rows() && kind() == GradientKind::sparse;
  return alone ? &sparse_->pending.front() : nullptr;
}

template <class C>
GradientRows Gradient<C>::rows_for_step(const Check& check, std::string_view path, const Context& context) {
  if (sparse_) check_ids(check, path, context);
  if (kind() != GradientKind::dense) {
    const SparseGradient<C>& rows = sparse();
    return {.values = rows.values().data(), .ids = rows.ids().data(), .count = rows.size()};
  }
  allocate_dense();
  if (!has_sparse_rows()) return {.values = dense_.data(), .count = rows_, .dense = true};
  sparse_->with_dense.resize_for_overwrite(dense_.size());
  add_parts(sparse_->with_dense.data(), context);
  return {.values = sparse_->with_dense.data(), .count = rows_, .dense = true};
}

template <class C>
void Gradient<C>::check_finite(const Check& check, const GradientRows& rows) const {
  const FiniteCheck finite{.function = check.function, .limit = largest_gradient<C>};
  const C* const values = static_cast<const C*>(rows.values);
  const auto is_bad = [](C value) { return !(std::abs(value) <= static_cast<C>(largest_gradient<C>)); };
  if (any_element(values, rows.count * cols_, is_bad)) {
    for (Index i = 0; i < rows.count; ++i) finite.row(rows.id(i), values + i * cols_, cols_);
  }
  if (is_bad(largest_on_any_rank)) finite.refuse(largest_on_any_rank, " on another rank");
}

/// A gradient that nothing was added to is not marked: adding to its zeros later counts nothing twice.
template <class C>
void Gradient<C>::mark_used() {
  used_ = dense_written() || sparse_written();
  if (sparse_) SparseGradientAccess::set_used(sparse_->merged, used_);
}

template <class C>
void Gradient<C>::reset(GradientKind zeros, ElementPass<>& pass) {
  if (kind() == GradientKind::dense) pass.add_change(changing<zero_elements<C>>(dense_.data(), dense_.size()));
  if (sparse_) {
    sparse_->merged.clear();
    sparse_->pending.clear();
  }
  zeros_ = zeros;
  dense_written_ = false;
  used_ = false;
  edit_outlived_reset_ = edits_.any();
  largest_on_any_rank = 0;
}

template <class C>
void Gradient<C>::add_parts(C* sum, const Context& context) const {
  const SparseGradient<C>& rows = sparse_->merged;
  const bool copies = sum != dense_.data();
  for_each_share(context, row_sharing(context, copies ? rows_ : rows.size(), cols_), [&](Range share) {
    // With a copy, a task has a range of the dense rows. Without, it has one of the sparse rows.
    if (copies) std::copy_n(dense_.data() + share.begin * cols_, share.size() * cols_, sum + share.begin * cols_);
    const Range entries = copies ? Range{0, rows.size()} : share;
    const Range ids = copies ? share : Range{0, rows_};
    for (Index i = entries.begin; i < entries.end; ++i) {
      const std::int64_t id = rows.ids()[i];
      if (id >= ids.begin && id < ids.end) add_elements(sum + id * cols_, row_data(rows.values(), i), cols_);
    }
  });
}

TRAINKERN_DETAIL_PRECOMPILED(class Gradient<float>);

}  // namespace trainkern::detail
