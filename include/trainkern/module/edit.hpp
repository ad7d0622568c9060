#pragma once

// Writable views whose owner can tell whether any of them is still alive.

#include <memory>
#include <type_traits>
#include <utility>

#include "trainkern/core/views.hpp"

namespace trainkern::detail {

/// Each open edit of an array holds a copy, so the use count tells whether one is open.
using EditToken = std::shared_ptr<const void>;

class OpenEdits {
 public:
  [[nodiscard]] bool any() const { return token_.use_count() > 1; }
  [[nodiscard]] EditToken open() {
    if (!token_) token_ = std::make_shared<char>();
    return token_;
  }

 private:
  EditToken token_;
};

/// An Eigen::Map holds a copy of its stride, and each block or other expression a copy of its Map. So with the token in
/// the stride, an edit stays open for as long as any of them lives.
template <class Stride>
struct EditStride : Stride {
  EditStride(const Stride& stride, EditToken edit) : Stride(stride), token(std::move(edit)) {}

  EditToken token;
};

/// A MatrixView or VectorView that keeps an edit open. So do its copies, its rows and the expressions on its eigen().
///
/// With `guarded`, a temporary Edit gives no plain view and no pointer, since those would outlive the edit.
template <class View, bool guarded>
class Edit : public View {
  using T = ElementOf<View>;

 public:
  static constexpr bool views_need_a_name = guarded;

  Edit(const View& plain, EditToken token) : View(plain), token_(std::move(token)) {}

  [[nodiscard]] T* data() const& { return View::data(); }
  T* data() const&& requires guarded = delete;  // name the edit first: const auto w = parameter.edit();

  [[nodiscard]] Edit<View, false> view() const& { return {*this, token_}; }
  [[nodiscard]] Edit view() const&& { return *this; }
  [[nodiscard]] Edit<VectorView<T>, false> row(Index r) const& { return {View::row(r), token_}; }
  [[nodiscard]] Edit<VectorView<T>, guarded> row(Index r) const&& { return {View::row(r), token_}; }

  [[nodiscard]] auto eigen() const {
    if constexpr (std::is_same_v<View, MatrixView<T>>) {
      using Stride = EditStride<Eigen::OuterStride<>>;
      return Eigen::Map<Matrix<T>, Eigen::Unaligned, Stride>(data(), this->rows(), this->cols(),
                                                             Stride(this->row_stride(), token_));
    } else {
      using Stride = EditStride<Eigen::Stride<0, 0>>;
      return Eigen::Map<Eigen::RowVectorX<T>, Eigen::Unaligned, Stride>(data(), this->size(), Stride({}, token_));
    }
  }

 private:
  EditToken token_;
};

}  // namespace trainkern::detail
