#pragma once

#include <concepts>
#include <cstdint>
#include <utility>

#include "trainkern/core/footprint.hpp"

namespace trainkern::detail {

/// A view of a vector of Narrow or of Wide, for a field that takes both without making its struct a template.
template <class Narrow, class Wide>
class EitherVector {
 public:
  EitherVector() = default;

  template <class Source>
  requires std::constructible_from<VectorView<const Narrow>, Source> EitherVector(Source&& source)
      : narrow_(std::forward<Source>(source)) {}

  template <class Source>
  requires std::constructible_from<VectorView<const Wide>, Source> EitherVector(Source&& source)
      : wide_(std::forward<Source>(source)) {}

  [[nodiscard]] bool given() const { return narrow_.given() || wide_.given(); }
  [[nodiscard]] Index size() const { return narrow_.size() + wide_.size(); }
  TRAINKERN_DETAIL_HOST_DEVICE Wide operator[](Index i) const { return narrow_.given() ? narrow_[i] : wide_[i]; }
  operator Footprint() const { return narrow_.given() ? Footprint(narrow_) : Footprint(wide_); }

  /// Absent if the elements are of the other type.
  template <class T>
  [[nodiscard]] VectorView<const T> as() const {
    if constexpr (std::same_as<T, Narrow>) {
      return narrow_;
    } else {
      return wide_;
    }
  }

 private:
  VectorView<const Narrow> narrow_;
  VectorView<const Wide> wide_;
};

using RealVector = EitherVector<float, double>;
using IdVector = EitherVector<std::int32_t, std::int64_t>;

}  // namespace trainkern::detail
