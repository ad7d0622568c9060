#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "trainkern/module/module.hpp"

namespace trainkern {

/// State of a Module that is saved but not trained: a number, a SeedGenerator, an RnnMaskCache, a std::vector or
/// std::array of numbers, or an Eigen vector or row-major matrix. A load resizes it to fit the file, where its type
/// allows.
template <class T>
class Saved final : public detail::SavedMember {
 public:
  /// Makes the value from `arguments`. Throws Error on a name that is empty, taken or has a dot, or a locked owner.
  template <class... Arguments>
  Saved(detail::Owner owner, std::string_view name, Arguments&&... arguments)
      : SavedMember("Saved", owner, name), value_(std::forward<Arguments>(arguments)...) {}

  Saved& operator=(T value) {
    value_ = std::move(value);
    return *this;
  }

  T& operator*() { return value_; }
  const T& operator*() const { return value_; }
  T* operator->() { return &value_; }
  const T* operator->() const { return &value_; }

 private:
  static constexpr bool is_number = std::is_integral_v<T> || detail::Real<T>;
  static constexpr bool is_generator = std::is_base_of_v<SeedGenerator, T>;
  static constexpr bool is_mask_cache = requires(T value) { value.seeds().state(); };
  static constexpr bool is_resizable = requires(T value) { value.resize(0); };
  static constexpr bool is_matrix = requires { requires !T::IsVectorAtCompileTime; };
  static_assert(is_number || is_generator || is_mask_cache || detail::EigenDense<T> || detail::Container<T>,
                "Saved holds a number, a generator, a vector or a matrix: for more, override Module::save_state");

  [[nodiscard]] std::size_t bytes() const override { return sizeof(*this); }

  void list_in(detail::Listing& listing, const std::string& path) override {
    listing.states.push_back({.path = path, .member = this});
  }

  void save(const StateWriter& writer) const override {
    if constexpr (is_number) {
      writer.write_value("", value_);
    } else if constexpr (is_generator) {
      writer.write_generator("", value_);
    } else if constexpr (is_mask_cache) {
      writer.write_generator("", value_.seeds());
    } else if constexpr (is_matrix) {
      writer.write("", detail::read_matrix(value_));
    } else {
      writer.write("", detail::read_vector(value_));
    }
  }

  void load(const StateReader& reader) override {
    if constexpr (is_number) {
      reader.read_value("", value_);
    } else if constexpr (is_generator) {
      reader.read_generator("", value_);
    } else if constexpr (is_mask_cache) {
      if (reader.contains("")) reader.read_generator("", value_.seeds());  // a file may lack it
    } else if (const auto found = reader.find<detail::ScalarOf<T>>("", expected_shape())) {
      // Memory of another size is allocated before the commit, which must not fail.
      const Shape& shape = found->shape();
      const auto resized = shape == current_shape() ? nullptr : make_with_shape(shape);
      reader.on_commit([this, resized, tensor = *found] {
        if (resized) value_ = std::move(*resized);
        tensor.read_rows(0, tensor.rows(), value_.data());
      });
    }
  }

  [[nodiscard]] Shape current_shape() const {
    if constexpr (is_matrix) {
      return {value_.rows(), value_.cols()};
    } else {
      return {static_cast<Index>(value_.size())};
    }
  }

  /// The shape that a file must have, with any_size where the type can be resized.
  [[nodiscard]] Shape expected_shape() const {
    static_assert(Eigen::Dynamic == any_size);
    if constexpr (is_matrix) {
      return {T::RowsAtCompileTime, T::ColsAtCompileTime};
    } else if constexpr (detail::EigenDense<T>) {
      return {T::SizeAtCompileTime};
    } else {
      return is_resizable ? Shape{any_size} : current_shape();
    }
  }

  static std::shared_ptr<T> make_with_shape(const Shape& shape) {
    auto value = std::make_shared<T>();
    if constexpr (is_matrix) {
      value->resize(shape[0], shape[1]);
    } else if constexpr (is_resizable) {
      value->resize(static_cast<decltype(value->size())>(shape[0]));
    }
    return value;
  }

  T value_;
};

}  // namespace trainkern
