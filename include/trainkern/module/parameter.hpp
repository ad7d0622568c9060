#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include "trainkern/core/sparse_gradient.hpp"
#include "trainkern/core/views.hpp"
#include "trainkern/module/module.hpp"
#include "trainkern/module/state/access.hpp"

namespace trainkern {

/// A trained vector or matrix of a Module, with its gradients. It starts at zero.
///
/// Views of it last until it is destroyed or tied to another. It is a Trainable, and has trainable() and
/// set_trainable(), which freezes it.
template <class T>
class Parameter final : public detail::AnyParameter {
  static_assert(detail::Real<T>, "a Parameter holds float, double, Eigen::half or Eigen::bfloat16");
  using C = Compute<T>;

 public:
  using Scalar = T;

  /// A writable MatrixView, which tells layers that the value may change for as long as it lives. So do its copies,
  /// its rows, and the expressions on its eigen(). A temporary one gives no plain view or pointer.
  using Edit = detail::Edit<MatrixView<T>, true>;
  /// A writable MatrixView of the gradient. A plain view or pointer from it lasts until clear_grads.
  using GradientEdit = detail::Edit<MatrixView<C>, false>;

  /// A vector, whose views are 1 x size.
  ///
  /// Throws Error on a negative size, a name that is empty, taken or has a dot, or a locked owner.
  Parameter(detail::Owner owner, std::string_view name, Index size) : Parameter(owner, name, 1, size) {
    is_vector_ = true;
  }

  /// A matrix of rows x cols. Throws Error as the constructor of a vector does.
  Parameter(detail::Owner owner, std::string_view name, Index rows, Index cols);

  [[nodiscard]] Index rows() const { return storage_->rows; }
  [[nodiscard]] Index cols() const { return storage_->cols; }
  [[nodiscard]] Index size() const { return rows() * cols(); }
  [[nodiscard]] Shape shape() const override { return is_vector_ ? Shape{cols()} : Shape{rows(), cols()}; }

  /// The weights, rows() x cols(), to read.
  [[nodiscard]] MatrixView<const T> value() const { return view_of(values()); }
  /// The same, to write.
  [[nodiscard]] Edit edit() {
    Edit opened(view_of(values()), storage_->edits.open());
    ++storage_->changes;
    return opened;
  }

  /// Rises when an edit opens or closes, and with every step, load and tie.
  [[nodiscard]] std::uint64_t version() const { return storage_->version(); }
  /// Whether an edit is open, so that the value may change while the version stays.
  [[nodiscard]] bool is_being_edited() const { return storage_->edits.any(); }

  /// The dense gradient, rows() x cols(), to read. It is allocated as zeros on first use; until then the const overload
  /// returns an absent view.
  [[nodiscard]] MatrixView<const C> grad() {
    gradient().allocate_dense();
    return gradient().dense();
  }
  [[nodiscard]] MatrixView<const C> grad() const { return gradient().dense(); }
  /// The same, to add to. The parameter then has a dense gradient until clear_grads.
  ///
  /// Throws Error if a step has used the gradient, and it has not been cleared since.
  [[nodiscard]] GradientEdit edit_grad() { return gradient().edit_dense(); }
  /// Whether it has a dense gradient.
  [[nodiscard]] bool has_grad() const { return gradient().kind() == detail::GradientKind::dense; }

  /// The gradient of single rows, as lookups give it. The whole gradient is the sum of this and grad().
  ///
  /// Adding to it gives the parameter a sparse gradient until clear_grads, and throws as edit_grad() does.
  [[nodiscard]] SparseGradient<C>& sparse_grad() { return gradient().sparse(); }
  /// Throws Error if the parameter has never had a sparse gradient.
  [[nodiscard]] const SparseGradient<C>& sparse_grad() const {
    if (!gradient().sparse_allocated()) detail::fail("Parameter::sparse_grad", "a const parameter has none yet");
    return std::as_const(gradient()).sparse();
  }
  /// Whether it has a sparse gradient, with or without a dense one.
  [[nodiscard]] bool has_sparse_grad() const {
    return gradient().sparse_written() || gradient().kind() == detail::GradientKind::sparse;
  }

  /// From now on this parameter, and all that are tied to it, are `other`: they give up their own value,
  /// gradients and trainable flag. Either may be destroyed first. Throws Error if the shapes differ.
  void tie(Parameter& other) {
    if (shape() != other.shape()) {
      detail::fail("Parameter::tie", "this one is ", detail::shape_text(shape()), ", but the other is ",
                   detail::shape_text(other.shape()));
    }
    if (!is_tied_to(other)) share_storage_of(other);
  }

  [[nodiscard]] bool is_tied_to(const Parameter& other) const { return storage_ == other.storage_; }

 private:
  [[nodiscard]] T* values() const { return reinterpret_cast<T*>(storage_->values.data()); }
  [[nodiscard]] detail::Gradient<C>& gradient() const { return static_cast<detail::Gradient<C>&>(*storage_->gradient); }

  template <class U>
  [[nodiscard]] MatrixView<U> view_of(U* data) const {
    return {data, rows(), cols()};
  }

  [[nodiscard]] std::size_t bytes() const override { return sizeof(Parameter); }
  void save(const StateWriter& writer) const override;
  void load(const StateReader& reader) override;
  void visit_rows(const detail::GradientRows& rows, detail::RowVisitor& visitor) override;

  bool is_vector_ = false;
};

template <class T>
Parameter<T>::Parameter(detail::Owner owner, std::string_view name, Index rows, Index cols)
    : AnyParameter("Parameter", owner, name) {
  if (rows < 0 || cols < 0) detail::fail("Parameter", name, " has the negative size ", std::min(rows, cols));
  storage_ = std::make_shared<detail::StorageWithGradient<T>>(rows, cols);
}

template <class T>
TRAINKERN_DETAIL_COLD void Parameter<T>::save(const StateWriter& writer) const {
  if (is_vector_) {
    writer.write("", value().row(0));
  } else {
    writer.write("", value());
    detail::StateAccess::track_last(writer, storage_->tracked_rows(values(), cols()));
  }
  const detail::Omissions& omits = detail::StateAccess::omissions(writer);
  if (storage_->own_updates > 0 && !omits.slots && !omits.generators)
    writer.write_value("own_updates", storage_->own_updates);
}

template <class T>
TRAINKERN_DETAIL_COLD void Parameter<T>::load(const StateReader& reader) {
  const auto found = reader.find<T>("", shape());
  if (!found) return;
  reader.on_commit([this, tensor = *found] {
    storage_->note_load();
    tensor.read_rows(0, tensor.rows(), values());
  });
  if (!is_vector_) detail::StateAccess::track(reader, "", storage_->tracked_rows(values(), cols()));
  if (reader.contains("own_updates")) reader.read_value("own_updates", storage_->own_updates);
}

template <class T>
void Parameter<T>::visit_rows(const detail::GradientRows& rows, detail::RowVisitor& visitor) {
  ++storage_->changes;
  if (!rows.dense) {
    ++storage_->marked_changes;
    storage_->tracker.mark_all(rows.ids, rows.count);
  }
  if (detail::SixteenBit<T>) storage_->own_updates = detail::next_count(storage_->own_updates);
  const detail::RuleStep step{.number = storage_->own_updates};
  const MatrixView<T> weights = view_of(values());
  detail::Buffer<C> staged;
  for (Index i = 0; i < rows.count; ++i) {
    const std::int64_t id = rows.id(i);
    visitor.visit_stored(id, weights.row(id), static_cast<const C*>(rows.values) + i * cols(), step, staged);
  }
}

TRAINKERN_DETAIL_PRECOMPILED(class Parameter<float>);

namespace detail {

template <class T>
Gradient<Compute<T>>& gradient_of(const Parameter<T>& parameter) {
  return static_cast<Gradient<Compute<T>>&>(*storage_of(parameter)->gradient);
}

/// The dense gradient, for a backward to add to. It may throw, and it does not yet count as a gradient. It is absent if
/// the parameter is frozen.
template <class T>
MatrixView<Compute<T>> prepare_grad(Parameter<T>& parameter) {
  return parameter.trainable() ? gradient_of(parameter).prepare_dense() : MatrixView<Compute<T>>{};
}

/// Call it after a backward has added to the view from prepare_grad. It cannot fail.
template <class T>
void mark_gradient_received(Parameter<T>& parameter) {
  if (parameter.trainable()) gradient_of(parameter).mark_dense_written();
}

}  // namespace detail

}  // namespace trainkern
