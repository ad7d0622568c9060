#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <string_view>

#include "trainkern/core/buffer.hpp"
#include "trainkern/core/check.hpp"
#include "trainkern/core/key_index.hpp"

namespace trainkern {
namespace detail {

/// The view of an argument that holds row numbers or offsets.
template <class Source>
auto read_ids(const Source& source) {
  using Id = ScalarOf<Source, std::int64_t>;
  static_assert(std::signed_integral<Id> && sizeof(Id) >= 4, "ids and offsets must be int32 or int64");
  return read_vector<std::int64_t>(source);
}

/// The view of an argument that holds hash keys. An unsigned key stands for the int64 with its bits.
template <class Source>
auto read_keys(const Source& source) {
  using Key = ScalarOf<Source, std::int64_t>;
  static_assert(std::integral<Key> && sizeof(Key) >= 4, "keys must be integers of 32 or 64 bits");
  return read_vector<std::int64_t>(source);
}

/// The sum of the squares, in double and in a fixed order.
template <class T>
double sum_of_squares(const T* values, Index count) {
  std::array<double, 8> sums{};  // independent, so that the additions overlap
  const auto add = [&](std::size_t lane, double x) { sums[lane] += x * x; };
  const T* const end = values + count;
  for (; end - values >= 8; values += 8) {
    for (std::size_t lane = 0; lane < 8; ++lane) add(lane, values[lane]);
  }
  for (; values != end; ++values) add(0, *values);
  return ((sums[0] + sums[1]) + (sums[2] + sums[3])) + ((sums[4] + sums[5]) + (sums[6] + sums[7]));
}

/// to += from. Pieces of a fixed size are what compilers vectorise under -O2.
template <class T>
void add_elements(T* to, const T* from, Index count) {
  constexpr Index piece = 4;
  Index i = 0;
  for (; i + piece <= count; i += piece) {
    T sums[piece];
    for (Index k = 0; k < piece; ++k) sums[k] = to[i + k] + from[i + k];
    for (Index k = 0; k < piece; ++k) to[i + k] = sums[k];
  }
  for (; i < count; ++i) to[i] += from[i];
}

template <class T>
void scale_elements(T* values, Index count, double factor) {
  for (Index i = 0; i < count; ++i) values[i] *= static_cast<T>(factor);
}

struct SparseGradientAccess;

}  // namespace detail

/// The gradient of a table, held for its touched rows only. T is float or double.
///
/// It is always merged: each id stands once, in order of first arrival, with the sum of its gradients in
/// order of arrival. Adding to it invalidates its views. Its memory is kept for the next step.
template <class T>
class SparseGradient {
  static_assert(detail::FullPrecision<T>, "gradients are float or double: use SparseGradient<Compute<T>>");

 public:
  /// Throws Error if cols is negative.
  explicit SparseGradient(Index cols) : cols_(cols) {
    detail::Check{"SparseGradient"}.that(cols >= 0, "cols is ", cols, ", but must not be negative");
  }

  /// Adds row i of grads (ids x cols) to the gradient of ids[i]. Ids are int32 or int64; -1 is skipped.
  ///
  /// Throws Error on another negative id, a shape mismatch or an argument that is a view of this gradient,
  /// with nothing changed.
  template <class Ids = detail::Absent, class Grads = detail::Absent>
  void accumulate(const Ids& ids, const Grads& grads) {
    const detail::Check check{"SparseGradient::accumulate"};
    const auto view = detail::read_ids(ids);
    for (Index i = 0; i < view.size(); ++i)
      check.that(view[i] >= detail::no_row, "ids[", i, "] is ", view[i], ", but must be -1 or more");
    add(check, view, detail::view_of<MatrixView<const T>>(grads), true);
  }

  /// As accumulate, for the keys of a HashEmbedding: every value is a key, -1 too.
  template <class Keys = detail::Absent, class Grads = detail::Absent>
  void accumulate_keys(const Keys& keys, const Grads& grads) {
    add({"SparseGradient::accumulate_keys"}, detail::read_keys(keys), detail::view_of<MatrixView<const T>>(grads),
        false);
  }

  /// Adds another gradient of the same width. Throws Error otherwise.
  void merge(const SparseGradient& other) {
    if (&other == this) return scale(2);
    add({"SparseGradient::merge"}, other.ids(), other.values(), false);
  }

  /// The L2 norm of the dense gradient that this stands for, and its square, summed in double.
  [[nodiscard]] double squared_norm() const { return detail::sum_of_squares(values_.data(), size() * cols_); }
  [[nodiscard]] double norm() const { return std::sqrt(squared_norm()); }

  void scale(double factor) { detail::scale_elements(values_.data(), size() * cols_, factor); }

  /// Afterwards no row is touched.
  void clear() {
    ids_.resize_for_overwrite(0);
    slots_.resize_for_overwrite(0);
  }

  /// The number of touched rows.
  [[nodiscard]] Index size() const { return ids_.size(); }
  [[nodiscard]] bool empty() const { return size() == 0; }
  [[nodiscard]] Index cols() const { return cols_; }

  /// The touched ids, and a row of values for each.
  [[nodiscard]] VectorView<const std::int64_t> ids() const { return {ids_.data(), size()}; }
  [[nodiscard]] MatrixView<const T> values() const { return {values_.data(), size(), cols_}; }
  [[nodiscard]] MatrixView<T> values() { return {values_.data(), size(), cols_}; }

 private:
  friend struct detail::SparseGradientAccess;

  template <class Id>
  void add(const detail::Check& check, VectorView<const Id> ids, MatrixView<const T> grads, bool skip) {
    check.given("ids", ids);
    check.given("grads", grads);
    check.shape("grads", grads, ids.size(), cols_);
    check.apart("grads", grads, "the gradient", values());
    check.apart("ids", ids, "the gradient", this->ids());
    reserve(ids.size());
    Index unwritten = size();  // new rows come up in order
    const Index* places = touch(ids, skip);
    for (Index i = 0; i < ids.size(); ++i) {
      if (places[i] == detail::no_row) continue;
      T* const sum = values_.data() + places[i] * cols_;
      if (places[i] == unwritten) {
        std::copy_n(detail::row_data(grads, i), cols_, sum);
        ++unwritten;
      } else {
        detail::add_elements(sum, detail::row_data(grads, i), cols_);
      }
    }
  }

  /// Makes room for `count` more ids, so that adding them cannot fail.
  void reserve(Index count) {
    make_room(values_, size() * cols_, detail::checked_product("SparseGradient", size() + count, cols_));
    reserve_index(count);
  }

  detail::KeyIndex<std::uint64_t> reserve_index(Index count) {
    make_room(places_, 0, count);
    make_room(ids_, size(), size() + count);
    return index_for(size() + count);
  }

  /// Gives each new id a row, not yet written. Returns the row of values of each id, or no_row for a skipped -1.
  template <class Id>
  const Index* touch(VectorView<const Id> ids, bool skip) {
    const Index old_size = size();
    detail::KeyIndex index = reserve_index(ids.size());
    Index new_size = old_size;
    for (Index i = 0; i < ids.size(); ++i) {
      const auto id = static_cast<std::int64_t>(ids[i]);
      places_[i] = detail::no_row;
      if (skip && id == detail::no_row) continue;

      places_[i] = index.find_or_add(id, new_size, [&](Index place) { return ids_[place]; });
      if (places_[i] == new_size) ids_[new_size++] = id;
    }
    try {
      make_room(values_, old_size * cols_, detail::checked_product("SparseGradient", new_size, cols_));
    } catch (...) {
      slots_.resize_for_overwrite(0);
      throw;
    }

    values_.resize_for_overwrite(new_size * cols_);
    ids_.resize_for_overwrite(new_size);
    return places_.data();
  }

  /// The index of ids_, rebuilt if it has no room for `keys`. It is kept sparse, since short probes matter
  /// more than its memory.
  detail::KeyIndex<std::uint64_t> index_for(Index keys) {
    const Index slots = 2 * detail::slots_for_keys(keys);
    if (slots > slots_.size()) {
      slots_.resize_for_overwrite(slots);
      slots_.zero();
      detail::KeyIndex index(slots_.data(), slots);
      for (Index place = 0; place < size(); ++place) index.add(ids_[place], place);
    }
    return {slots_.data(), slots_.size()};
  }

  /// Grows with room to spare, so that a batch with a few more distinct ids than the last allocates nothing.
  template <class U>
  static void make_room(detail::Buffer<U>& buffer, Index used, Index needed) {
    if (needed <= buffer.capacity()) return;
    detail::Buffer<U> larger;
    larger.resize_for_overwrite(detail::checked_product("SparseGradient", needed, 2));
    larger.resize_for_overwrite(used);
    std::copy_n(buffer.data(), used, larger.data());
    buffer.swap(larger);
  }

  Index cols_;
  detail::Buffer<std::int64_t> ids_;
  detail::Buffer<T> values_;
  detail::Buffer<std::uint64_t> slots_;
  detail::Buffer<Index> places_;
};

namespace detail {

/// Lets the backward of a lookup add straight into a gradient, and ranks fail before any of them has added.
struct SparseGradientAccess {
  template <class T, class Id>
  static const Index* touch(SparseGradient<T>& gradient, VectorView<const Id> ids) {
    const Index old_size = gradient.size() * gradient.cols();
    const Index* const places = gradient.touch(ids, true);
    std::fill(gradient.values_.data() + old_size, gradient.values_.data() + gradient.values_.size(), T{0});
    return places;
  }

  template <class T>
  static void reserve(SparseGradient<T>& gradient, Index count) {
    gradient.reserve(count);
  }
};

}  // namespace detail
}  // namespace trainkern
