#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include "trainkern/core/sparse_gradient.hpp"
#include "trainkern/core/views.hpp"
#include "trainkern/module/module.hpp"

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

  /// A writable view of the value. Layers see what is written while it lives, or while a result of its eigen() does.
  /// They miss what is written later through a plain view or pointer that was taken from it.
  class Edit : public MatrixView<T> {
   public:
    Edit(const Edit&) = delete;
    Edit& operator=(const Edit&) = delete;
    ~Edit() { open_.storage().raise_version(); }

    [[nodiscard]] MatrixView<T> view() const { return *this; }
    [[nodiscard]] auto eigen() const { return detail::EditedMap<decltype(view().eigen())>(view().eigen(), open_); }

   private:
    friend class Parameter;
    explicit Edit(const Parameter& parameter)
        : MatrixView<T>(parameter.view_of(parameter.values())), open_(parameter.storage_) {
      open_.storage().raise_version();
    }

    detail::OpenEdit open_;
  };

  /// A vector, whose views are 1 x size.
  ///
  /// Throws Error on a negative size, a name that is empty, taken or has a dot, or a locked owner.
  Parameter(detail::Owner owner, std::string_view name, Index size) : Parameter(owner, name, 1, size) {
    is_vector_ = true;
  }

  /// A matrix, with the same errors.
  Parameter(detail::Owner owner, std::string_view name, Index rows, Index cols);

  [[nodiscard]] Index rows() const { return storage_->rows; }
  [[nodiscard]] Index cols() const { return storage_->cols; }
  [[nodiscard]] Index size() const { return rows() * cols(); }
  [[nodiscard]] Shape shape() const override { return is_vector_ ? Shape{cols()} : Shape{rows(), cols()}; }

  [[nodiscard]] MatrixView<const T> value() const { return view_of(values()); }
  [[nodiscard]] Edit edit() { return Edit(*this); }

  /// Rises with every edit, step, load and tie. While an edit is open, each call reads the whole value to find out.
  [[nodiscard]] std::uint64_t version() const { return storage_->version(); }

  [[nodiscard]] bool is_being_edited() const { return storage_->edits.any(); }

  /// The dense gradient, allocated as zeros on first use. The const one is absent until then.
  ///
  /// Only writing to it gives the parameter a gradient; the view may be kept for that. To log, use grad_norm().
  [[nodiscard]] MatrixView<C> grad() { return view_of(gradient().dense()); }
  [[nodiscard]] MatrixView<const C> grad() const {
    if (!has_grad()) return {};
    return view_of(std::as_const(gradient()).dense());
  }
  [[nodiscard]] MatrixView<C> edit_grad() { return grad(); }
  [[nodiscard]] bool has_grad() const { return gradient().has_dense(); }

  /// The gradient of single rows, as lookups give it. The whole gradient is the sum of this and grad().
  [[nodiscard]] SparseGradient<C>& sparse_grad() { return gradient().sparse(); }
  /// Throws Error unless has_sparse_grad().
  [[nodiscard]] const SparseGradient<C>& sparse_grad() const {
    if (!has_sparse_grad()) detail::fail("Parameter::sparse_grad", "a const parameter has none yet");
    return std::as_const(gradient()).sparse();
  }
  [[nodiscard]] bool has_sparse_grad() const { return gradient().has_sparse(); }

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

  void save(const StateWriter& writer) const override;
  void load(const StateReader& reader) override;
  void visit_rows(const detail::GradientRows& rows, detail::RowVisitor& visitor) override;

  bool is_vector_ = false;
};

template <class T>
Parameter<T>::Parameter(detail::Owner owner, std::string_view name, Index rows, Index cols)
    : AnyParameter("Parameter", owner, name) {
  if (rows < 0 || cols < 0) detail::fail("Parameter", name, " has the negative size ", std::min(rows, cols));
  storage_ = std::make_shared<detail::StorageWithGradient<C>>(detail::dtype_of<T>(), rows, cols);
}

template <class T>
TRAINKERN_DETAIL_COLD void Parameter<T>::save(const StateWriter& writer) const {
  if (is_vector_) {
    writer.write("", value().row(0));
  } else {
    writer.write("", value());
  }
}

template <class T>
TRAINKERN_DETAIL_COLD void Parameter<T>::load(const StateReader& reader) {
  const auto found = reader.find<T>("", shape());
  if (!found) return;
  reader.on_commit([this, tensor = *found] {
    storage_->raise_version();
    tensor.read_rows(0, tensor.rows(), values());
    gradient().forget();
  });
}

template <class T>
void Parameter<T>::visit_rows(const detail::GradientRows& rows, detail::RowVisitor& visitor) {
  const Edit weights = edit();
  detail::Buffer<C> staged;
  for (Index i = 0; i < rows.count; ++i) {
    const std::int64_t id = rows.id(i);
    visitor.visit_stored(id, weights.row(id), static_cast<const C*>(rows.values) + i * cols(), staged);
  }
}

TRAINKERN_DETAIL_PRECOMPILED(class Parameter<float>);

namespace detail {

/// The dense gradient, for a backward to add to. It may throw, and it does not yet count as a gradient. It is absent if
/// the parameter is frozen.
template <class T>
MatrixView<Compute<T>> prepare_grad(Parameter<T>& parameter) {
  return parameter.trainable() ? parameter.edit_grad() : MatrixView<Compute<T>>{};
}

/// Follows a backward that has added to what prepare_grad gave. It cannot fail.
template <class T>
void mark_gradient_received(Parameter<T>& parameter) {
  if (parameter.trainable() && parameter.size() > 0) parameter.edit_grad()(0, 0) += 0;
}

}  // namespace detail

}  // namespace trainkern
