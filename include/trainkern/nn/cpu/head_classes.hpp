#pragma once

// The classes that take part in a call of linear_cross_entropy, and access to their weights and gradients.

#include <algorithm>
#include <cstdint>

#include "trainkern/core/key_index.hpp"
#include "trainkern/core/workspace.hpp"
#include "trainkern/matmul/cpu/product_kernels.hpp"
#include "trainkern/nn/linear_arguments.hpp"

namespace trainkern::detail {

/// A class's place is its number among those that take part, from 0. Without sampling, that is its id.
///
/// The rows of a whole table are used where they lie. A kernel's columns, and sampled rows, are copied to `staged`, a
/// chunk at a time.
template <class T>
class HeadClasses {
 public:
  explicit HeadClasses(const LinearCrossEntropy<T>& arguments) : a_(arguments), size_(class_count(a_)) {
    if (a_.sampled.given()) size_ = std::min(size_, a_.sampled.size() + a_.x.rows());
  }

  /// The number of classes that take part. Until list() has run, it is an upper bound.
  [[nodiscard]] Index size() const { return size_; }
  [[nodiscard]] bool in_place() const { return a_.table.given() && !a_.sampled.given(); }

  void take_memory(Arena& arena) {
    if (!a_.sampled.given()) return;
    slot_count_ = 2 * slots_for_keys(size_);
    slots_ = arena.take<std::uint64_t>(slot_count_);
    ids_ = arena.take<std::int64_t>(size_);
  }

  /// Merges the sampled classes and the targets. Making their rows in d_rows is the last thing that can fail.
  void list(std::int64_t ignored_target) {
    if (!a_.sampled.given()) return;
    std::fill_n(slots_, slot_count_, 0);
    KeyIndex index(slots_, slot_count_);
    size_ = 0;
    const auto add = [&](std::int64_t id) {
      if (index.find_or_add(id, size_, id_at()) == size_) ids_[size_++] = id;
    };
    for (Index i = 0; i < a_.sampled.size(); ++i) add(a_.sampled[i]);
    for (Index r = 0; r < a_.targets.size(); ++r) {
      if (a_.targets[r] != ignored_target) add(a_.targets[r]);
    }
    if (a_.d_rows == nullptr) return;
    gradient_rows_ = SparseGradientAccess::touch(*a_.d_rows, VectorView<const std::int64_t>(ids_, size_));
    row_gradients_ = rows_in(a_.d_rows->values());
  }

  [[nodiscard]] Index place_of(std::int64_t id) const {
    return a_.sampled.given() ? KeyIndex(slots_, slot_count_).find(id, id_at()) : id;
  }

  /// The weights of some classes, as the left operand that gives their logits.
  [[nodiscard]] Operand<T> weights(Range places, Rows<T> staged) const {
    if (!a_.kernel.given())
      return {.elements = table_rows(places, {0, inputs()}, staged), .count = places.size(), .terms = inputs()};
    // The columns are copied, since at the kernel's stride a tile's terms could all fall into one set of the cache.
    constexpr Index prefetch_distance = 4;
    const Rows<const T> columns = rows_in(a_.kernel).from(0, places.begin);
    for (Index k = 0; k < inputs(); ++k) {
      prefetch_bytes(columns[std::min(k + prefetch_distance, inputs() - 1)], places.size() * size_of<T>);
      std::copy_n(columns[k], places.size(), staged[k]);
    }
    return {.elements = staged, .count = places.size(), .terms = inputs(), .transposed = true};
  }

  /// The same transposed, which gives the gradient of some inputs.
  [[nodiscard]] Operand<T> weights_transposed(Range places, Range some_inputs, Rows<T> staged) const {
    const bool is_table = a_.table.given();
    return {.elements = is_table ? table_rows(places, some_inputs, staged)
                                 : rows_in(a_.kernel).from(some_inputs.begin, places.begin),
            .count = some_inputs.size(),
            .terms = places.size(),
            .transposed = is_table};
  }

  /// Calls add_to(the gradient so far of some classes of a table).
  template <class AddTo>
  void update_table_gradient(Range places, Rows<T> staged, const AddTo& add_to) const {
    if (in_place()) return add_to(rows_in(a_.d_table).from(places.begin));
    for (Index i = 0; i < places.size(); ++i) std::copy_n(gradient_row(places.begin + i), inputs(), staged[i]);
    add_to(staged);
    for (Index i = 0; i < places.size(); ++i) std::copy_n(staged[i], inputs(), gradient_row(places.begin + i));
  }

  /// Writes each class's bias plus its offset.
  void read_biases(Range places, T* biases) const {
    for (Index i = 0; i < places.size(); ++i) {
      const Index c = id(places.begin + i);
      biases[i] = (a_.bias.given() ? a_.bias[c] : T{0}) + (a_.offsets.given() ? a_.offsets[c] : T{0});
    }
  }

  void read_class_weights(const RealVector& all, Range places, T* weights) const {
    for (Index i = 0; i < places.size(); ++i) weights[i] = static_cast<T>(weight_at(all, id(places.begin + i)));
  }

  void add_bias_gradients(Range places, const T* sums) const {
    if (!a_.d_bias.given()) return;
    for (Index i = 0; i < places.size(); ++i) a_.d_bias[id(places.begin + i)] += sums[i];
  }

 private:
  [[nodiscard]] Index inputs() const { return a_.x.cols(); }
  [[nodiscard]] Index id(Index place) const { return a_.sampled.given() ? ids_[place] : place; }
  [[nodiscard]] auto id_at() const {
    return [this](Index place) { return ids_[place]; };
  }

  [[nodiscard]] Rows<const T> table_rows(Range places, Range some_inputs, Rows<T> staged) const {
    if (in_place()) return rows_in(a_.table).from(places.begin, some_inputs.begin);
    for (Index i = 0; i < places.size(); ++i)
      std::copy_n(row_data(a_.table, id(places.begin + i)) + some_inputs.begin, some_inputs.size(), staged[i]);
    return staged;
  }

  [[nodiscard]] T* gradient_row(Index place) const {
    return a_.d_rows != nullptr ? row_gradients_[gradient_rows_[place]] : row_data(a_.d_table, id(place));
  }

  const LinearCrossEntropy<T>& a_;
  Index size_, slot_count_ = 0;
  std::uint64_t* slots_ = nullptr;
  std::int64_t* ids_ = nullptr;
  const Index* gradient_rows_ = nullptr;  // of each place, in d_rows
  Rows<T> row_gradients_;
};

}  // namespace trainkern::detail
