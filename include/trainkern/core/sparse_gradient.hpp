#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string_view>

#include "trainkern/core/buffer.hpp"
#include "trainkern/core/check.hpp"
#include "trainkern/core/elements.hpp"
#include "trainkern/core/id_places.hpp"
#include "trainkern/core/owned_rows.hpp"

namespace trainkern {
namespace detail {
struct SparseGradientAccess;

[[noreturn]] TRAINKERN_DETAIL_COLD inline void refuse_used_gradient() {
  fail("trainkern",
       "a step has used this gradient, so adding to it would count it again: call clear_grads after "
       "each step, or before each backward");
}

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
  /// with nothing changed. It also throws if an optimizer's step has used this gradient since the last clear().
  template <class Ids = detail::Absent, class Grads = detail::Absent>
  void accumulate(const Ids& ids, const Grads& grads, const Context& context = {}) {
    const detail::Check check{"SparseGradient::accumulate"};
    const auto view = detail::read_ids(ids);
    const auto bad = std::find_if(view.begin(), view.end(), [](auto id) { return id < detail::no_row; });
    if (bad != view.end())
      detail::fail(check.function, "ids[", bad - view.begin(), "] is ", *bad, ", but must be -1 or more");
    add(check, view, detail::view_of<MatrixView<const T>>(grads), skip_padding(detail::no_row), context);
  }

  /// As accumulate, for the keys of a HashEmbedding: every value is a key, -1 too.
  template <class Keys = detail::Absent, class Grads = detail::Absent>
  void accumulate_keys(const Keys& keys, const Grads& grads, const Context& context = {}) {
    add({"SparseGradient::accumulate_keys"}, detail::read_keys(keys), detail::view_of<MatrixView<const T>>(grads), {},
        context);
  }

  /// Adds another gradient to this one. Throws Error if its cols() differs.
  void merge(const SparseGradient& other) {
    if (!other.received_) return detail::Check{"SparseGradient::merge"}.shape("grads", other.values(), 0, cols_);
    if (used_) detail::refuse_used_gradient();
    if (&other == this) return scale(2);
    add({"SparseGradient::merge"}, other.ids(), other.values(), {}, {});
  }

  /// The L2 norm of the dense gradient that this stands for, and its square, summed in double.
  [[nodiscard]] double squared_norm() const {
    return detail::sum_in_pieces(size() * cols_, [&](detail::Range piece) {
      return detail::sum_of_squares(values_.data() + piece.begin, piece.size());
    });
  }
  [[nodiscard]] double norm() const { return std::sqrt(squared_norm()); }

  /// Multiplies every value by `factor`.
  void scale(double factor) { detail::scale_elements(values_.data(), size() * cols_, factor); }

  /// Afterwards no row is touched.
  void clear() {
    ids_.resize(0);
    values_.resize(0);
    slots_.resize(0);
    received_ = false;
    used_ = false;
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

  using Skipped = detail::SkippedIds;
  /// Skips -1 and the padding row.
  static Skipped skip_padding(Index padding_row) { return {.minus_one = true, .padding = padding_row}; }

  template <class Id>
  void add(const detail::Check& check, VectorView<const Id> ids, MatrixView<const T> grads, Skipped skipped,
           const Context& context) {
    check.given("ids", ids);
    check.required("grads", grads, ids.size(), cols_);
    check.apart({{"grads", grads}}, {{"the gradient", values()}});
    check.apart({{"ids", ids}}, {{"the gradient", this->ids()}});
    reserve(ids.size());
    const Index old_size = size();
    const Index* const places = find_places(ids, skipped, context);
    std::fill(values_.data() + size() * cols_, values_.data() + values_.size(), T{0});
    detail::for_each_owner(context, ids.size(), cols_, [&](detail::OwnedRows owned) {
      add_owned(grads, places, owned, {old_size, size()});
    });
    join_runs();
  }

  /// Adds row i of grads to row places[i] of the values, if this task owns that. The `unwritten` rows are new, and
  /// first come up in ascending order, so their first term is copied instead.
  void add_owned(MatrixView<const T> grads, const Index* places, detail::OwnedRows owned, detail::Range unwritten) {
    T* const sums = values_.data();
    const Index cols = cols_;
    for (Index i = 0; i < grads.rows(); ++i) {
      const Index place = places[i];
      if (!owned.has(place)) continue;
      if (place >= unwritten.begin && place < unwritten.end) {
        std::copy_n(detail::row_data(grads, i), cols, sums + place * cols);
        unwritten.begin = place + 1;
      } else {
        detail::add_elements(sums + place * cols, detail::row_data(grads, i), cols);
      }
    }
  }

  /// Makes room for `count` more ids, so that adding them cannot fail.
  void reserve(Index count) {
    values_.reserve(detail::checked_product("SparseGradient", size() + count, cols_));
    reserve_index(count);
  }

  /// The index of ids_, with room for `count` more. It is kept sparse, since short probes matter more than its memory.
  detail::KeyIndex<std::uint64_t> reserve_index(Index count) {
    if (used_) detail::refuse_used_gradient();
    places_.reserve(2 * count);  // the second half is for threads
    if (count > detail::longest_run) runs_.reserve(size() + count);
    later_runs_.reserve(count / detail::longest_run);
    ids_.reserve(size() + count);
    const Index slots = 2 * detail::slots_for_keys(size() + count);
    if (slots > slots_.size()) {
      slots_.resize_for_overwrite(slots);
      slots_.zero();
      detail::KeyIndex index(slots_.data(), slots);
      for (Index place = 0; place < size(); ++place) index.add(ids_[place], place);
    }
    return {slots_.data(), slots_.size()};
  }

  /// Gives each new id a row, not yet written. Returns the row of values of each id, or no_row for a skipped one.
  ///
  /// An id that comes more than longest_run times is summed in runs of that length. Its later runs get temporary rows
  /// after all others, until join_runs().
  template <class Id>
  const Index* find_places(VectorView<const Id> ids, Skipped skipped, const Context& context) {
    const detail::KeyIndex index = reserve_index(ids.size());
    const detail::IdPlaces merge{.index = index,
                                 .list = ids_.data(),
                                 .listed = size(),
                                 .places = places_.data(),
                                 .entries = places_.data() + ids.size()};
    const Index new_size = merge.find(ids.data(), ids.size(), skipped, context);
    later_runs_.resize(0);
    const Index repeats = ids.size() - (new_size - size());
    if (ids.size() > detail::longest_run && repeats >= detail::longest_run) split_long_sums(ids.size(), new_size);
    try {
      values_.resize(detail::checked_product("SparseGradient", new_size + later_runs_.size(), cols_));
    } catch (...) {
      slots_.resize(0);  // it names the new ids, so it must be rebuilt
      throw;
    }
    ids_.resize(new_size);
    received_ = true;
    return places_.data();
  }

  /// Points the places of each later run at its temporary row. `rows` is the number of distinct ids.
  void split_long_sums(Index count, Index rows) {
    for (Index row = 0; row < rows; ++row) runs_[row] = Run{.row = row, .terms = 0};
    for (Index i = 0; i < count; ++i) {
      if (places_[i] == detail::no_row) continue;
      Run& run = runs_[places_[i]];
      if (run.terms == detail::longest_run) {
        run = Run{.row = rows + later_runs_.size(), .terms = 0};
        later_runs_.resize(later_runs_.size() + 1);
        later_runs_[later_runs_.size() - 1] = places_[i];
      }
      ++run.terms;
      places_[i] = run.row;
    }
  }

  /// Adds each temporary row to its id's row, and drops the temporary rows.
  void join_runs() {
    for (Index run = 0; run < later_runs_.size(); ++run)
      detail::add_elements(values_.data() + later_runs_[run] * cols_, values_.data() + (size() + run) * cols_, cols_);
    values_.resize(size() * cols_);
  }

  /// The run of an id's terms that is being added up.
  struct Run {
    Index row, terms;
  };

  bool received_ = false;
  bool used_ = false;  // by an optimizer's step
  Index cols_;
  detail::Buffer<std::int64_t> ids_;
  detail::Buffer<T> values_;
  detail::Buffer<std::uint64_t> slots_;
  detail::Buffer<Index> places_;
  detail::Buffer<Run> runs_;          // for each row
  detail::Buffer<Index> later_runs_;  // the row that each belongs to
};

namespace detail {

struct SparseGradientAccess {
  /// Gives each new id a row of zeros, for a backward to add into. Returns the row of each id. The ids must differ.
  template <class T, class Id>
  static const Index* touch(SparseGradient<T>& gradient, VectorView<const Id> ids) {
    const Index old_size = gradient.values_.size();
    const Index* const places = gradient.find_places(ids, SparseGradient<T>::skip_padding(no_row), {});
    std::fill(gradient.values_.data() + old_size, gradient.values_.data() + gradient.values_.size(), T{0});
    return places;
  }

  /// The same for ids that may repeat, on the context's threads: add(places, owned, sums) adds the gradient of position
  /// i to sums.row(places[i]), if it owns that row.
  template <class T, class Id, class Add>
  static void add(SparseGradient<T>& gradient, VectorView<const Id> ids, Index padding_row, const Context& context,
                  const Add& add) {
    const Index old_size = gradient.size();
    const Index* const places = gradient.find_places(ids, SparseGradient<T>::skip_padding(padding_row), context);
    const MatrixView<T> sums(gradient.values_.data(), gradient.size() + gradient.later_runs_.size(), gradient.cols_);
    for_each_owner(context, ids.size(), sums.cols(), [&](const OwnedRows owned) {
      owned.for_each_block({old_size, sums.rows()}, [&](Range rows) {
        std::fill_n(sums.data() + rows.begin * sums.cols(), rows.size() * sums.cols(), T{0});
      });
      add(places, owned, sums);
    });
    gradient.join_runs();
  }

  /// accumulate_keys, for all but a table's padding key.
  template <class T, class Key>
  static void accumulate_keys(SparseGradient<T>& gradient, VectorView<const Key> keys, MatrixView<const T> grads,
                              std::optional<std::int64_t> padding_key, const Context& context) {
    gradient.add({"SparseGradient::accumulate_keys"}, keys, grads, {.padding = padding_key}, context);
  }

  /// Allocates ahead, so that in distributed training a rank can fail before any rank has added.
  template <class T>
  static void reserve(SparseGradient<T>& gradient, Index count) {
    gradient.reserve(count);
  }

  /// Whether a batch was added since the last clear(), even one without rows.
  template <class T>
  static bool received(const SparseGradient<T>& gradient) {
    return gradient.received_;
  }

  /// Adding to one that a step has used is refused until clear().
  template <class T>
  static void set_used(SparseGradient<T>& gradient, bool used) {
    gradient.used_ = used;
  }
};

}  // namespace detail
}  // namespace trainkern
