#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "trainkern/module/parameter.hpp"

namespace trainkern::detail {

/// Tells whether a layer's parameters have changed since they were packed into its cell.
///
/// It compares their versions. But if an edit was open during the packing, the values may change under one version, so
/// it then keeps a copy of them and compares that.
template <class T>
class PackedVersion {
 public:
  using Parameters = std::span<Parameter<T>* const>;

  /// Versions only rise, so their sum changes whenever one does.
  [[nodiscard]] bool has_version_of(Parameters parameters) const { return version_ == sum_of_versions(parameters); }

  [[nodiscard]] bool has_values_of(Parameters parameters) const {
    return copy_.size() == 0 ? has_version_of(parameters) : equals_copy(parameters);
  }

  /// Calls pack(), and notes what it has packed unless it throws.
  template <class Pack>
  void update(Parameters parameters, const Pack& pack) {
    Index size = 0;
    bool is_being_edited = false;
    for (const Parameter<T>* parameter : parameters) {
      size += parameter->size();
      is_being_edited = is_being_edited || parameter->is_being_edited();
    }
    if (is_being_edited) copy_.reserve_exactly(size);
    pack();
    version_ = sum_of_versions(parameters);
    copy_.resize_for_overwrite(is_being_edited ? size : 0);
    if (!is_being_edited) return;
    T* to = copy_.data();
    for (const Parameter<T>* parameter : parameters) to = std::copy_n(parameter->value().data(), parameter->size(), to);
  }

 private:
  static std::uint64_t sum_of_versions(Parameters parameters) {
    std::uint64_t sum = 0;
    for (const Parameter<T>* parameter : parameters) sum += parameter->version();
    return sum;
  }

  [[nodiscard]] TRAINKERN_DETAIL_NOINLINE bool equals_copy(Parameters parameters) const {
    const T* copy = copy_.data();
    for (const Parameter<T>* parameter : parameters) {
      const auto bytes = static_cast<std::size_t>(parameter->size()) * sizeof(T);
      if (std::memcmp(parameter->value().data(), copy, bytes) != 0) return false;
      copy += parameter->size();
    }
    return true;
  }

  std::uint64_t version_ = 0;
  Buffer<T> copy_;
};

}  // namespace trainkern::detail
