#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "trainkern/core/buffer.hpp"
#include "trainkern/core/sparse_gradient.hpp"
#include "trainkern/core/views.hpp"
#include "trainkern/module/module.hpp"

namespace trainkern {
namespace detail {

/// The same for parameters that are tied, and for no others.
template <class T>
std::shared_ptr<const void> identity_of(const Parameter<T>& parameter) {
  return parameter.storage_;
}

}  // namespace detail

/// A trained vector or matrix of a Module, with its gradients. It starts at zero.
///
/// Views of it last until it is destroyed or tied to another.
template <class T>
class Parameter final : public detail::AnyParameter {
  static_assert(detail::Real<T>, "a Parameter holds float, double, Eigen::half or Eigen::bfloat16");
  struct Storage;

 public:
  using Scalar = T;

  /// A writable view of the value. It raises version() when it is made and again when it ends, so a layer
  /// that ran in between repacks too. Do not write through a view of it that outlives it.
  class Edit : public MatrixView<T> {
   public:
    Edit(const Edit&) = delete;
    Edit& operator=(const Edit&) = delete;
    ~Edit() { ++storage_->version; }

    [[nodiscard]] MatrixView<T> view() const { return *this; }

   private:
    friend class Parameter;
    explicit Edit(const Parameter& parameter)
        : MatrixView<T>(parameter.view_of(parameter.storage_->value.data())), storage_(parameter.storage_) {
      ++storage_->version;
    }

    std::shared_ptr<Storage> storage_;
  };

  /// A vector, whose views are 1 x size.
  ///
  /// Throws Error on a negative size, a name that is empty, taken or has a dot, or a locked owner.
  Parameter(Module& owner, std::string_view name, Index size) : Parameter(owner, name, 1, size) { is_vector_ = true; }

  /// A matrix, with the same errors.
  Parameter(Module& owner, std::string_view name, Index rows, Index cols)
      : AnyParameter("Parameter", owner, name), rows_(rows), cols_(cols) {
    if (rows < 0 || cols < 0) detail::fail("Parameter", name, " has the negative size ", std::min(rows, cols));
    storage_->value = detail::Buffer<T>(detail::checked_product("Parameter", rows, cols));
    storage_->users.push_back(this);
  }

  ~Parameter() { std::erase(storage_->users, this); }

  [[nodiscard]] Index rows() const { return rows_; }
  [[nodiscard]] Index cols() const { return cols_; }
  [[nodiscard]] Index size() const { return rows_ * cols_; }
  [[nodiscard]] Shape shape() const override { return is_vector_ ? Shape{cols_} : Shape{rows_, cols_}; }

  [[nodiscard]] MatrixView<const T> value() const { return view_of(storage_->value.data()); }
  [[nodiscard]] Edit edit() { return Edit(*this); }

  /// Rises with every edit, load and tie.
  [[nodiscard]] std::uint64_t version() const { return storage_->version; }

  /// The dense gradient, allocated as zeros on first use. The const one is absent until then.
  [[nodiscard]] MatrixView<Compute<T>> grad() {
    if (!storage_->grad) storage_->grad.emplace(size());
    return view_of(storage_->grad->data());
  }
  [[nodiscard]] MatrixView<const Compute<T>> grad() const {
    if (!storage_->grad) return {};
    return view_of(storage_->grad->data());
  }
  [[nodiscard]] bool has_grad() const { return storage_->grad.has_value(); }

  /// The gradient of single rows, as lookups give it. The whole gradient is the sum of this and grad().
  [[nodiscard]] SparseGradient<Compute<T>>& sparse_grad() {
    if (!storage_->sparse_grad) storage_->sparse_grad.emplace(cols_);
    return *storage_->sparse_grad;
  }
  /// Throws Error unless has_sparse_grad().
  [[nodiscard]] const SparseGradient<Compute<T>>& sparse_grad() const {
    if (!storage_->sparse_grad) detail::fail("Parameter::sparse_grad", "a const parameter has none yet");
    return *storage_->sparse_grad;
  }
  [[nodiscard]] bool has_sparse_grad() const { return storage_->sparse_grad.has_value(); }

  [[nodiscard]] bool trainable() const override { return storage_->trainable; }
  void set_trainable(bool trainable) override { storage_->trainable = trainable; }

  /// From now on this parameter, and all that are tied to it, are `other`: they give up their own value,
  /// gradients and trainable flag. Either may be destroyed first. Throws Error if the shapes differ.
  void tie(Parameter& other) {
    if (shape() != other.shape()) {
      detail::fail("Parameter::tie", "this one is ", detail::shape_text(shape()), ", but the other is ",
                   detail::shape_text(other.shape()));
    }
    if (is_tied_to(other)) return;
    const std::shared_ptr<Storage> own = storage_, shared = other.storage_;
    shared->users.insert(shared->users.end(), own->users.begin(), own->users.end());
    shared->version = std::max(shared->version, own->version) + 1;
    for (Parameter* user : own->users) {
      user->storage_ = shared;
      user->structure_changed();
    }
  }

  [[nodiscard]] bool is_tied_to(const Parameter& other) const { return storage_ == other.storage_; }

 private:
  friend std::shared_ptr<const void> detail::identity_of<T>(const Parameter&);

  struct Storage {
    detail::Buffer<T> value;
    std::optional<detail::Buffer<Compute<T>>> grad;
    std::optional<SparseGradient<Compute<T>>> sparse_grad;
    std::vector<Parameter*> users;
    std::uint64_t version = 0;
    bool trainable = true;
  };

  template <class U>
  [[nodiscard]] MatrixView<U> view_of(U* data) const {
    return {data, rows_, cols_};
  }

  void list(detail::Listing& listing, std::string& path) override {
    listing.add_parameter(path, *this, detail::dtype_of<T>(), storage_.get());
  }

  void save(const StateWriter& writer) const override {
    if (is_vector_) return writer.write("", value().row(0));
    writer.write("", value());
  }

  void load(const StateReader& reader) override {
    if (const auto found = reader.find<T>("", shape()))
      reader.on_commit([this, tensor = *found] { tensor.read_rows(0, tensor.rows(), edit().data()); });
  }

  Index rows_, cols_;
  bool is_vector_ = false;
  std::shared_ptr<Storage> storage_ = std::make_shared<Storage>();
};

}  // namespace trainkern
