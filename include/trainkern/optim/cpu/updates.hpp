#pragma once

// The updates of all of a model's parameters, as one pass that threads share.

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>

#include "trainkern/module/storage.hpp"
#include "trainkern/sparse/cpu/magnitude.hpp"
#include "trainkern/sparse/cpu/update.hpp"
#include "trainkern/sparse/finite.hpp"

namespace trainkern::detail {

/// One parameter's part in a step. The slots and the gradient are in the Compute type of `dtype`.
///
/// It is cut into pieces: rows, or parts of long dense rows, so that threads can share one long vector. The pieces of
/// all updates lie end to end, each as long as its cost, and a task takes those that start in its share.
struct ParameterUpdate {
  /// It may allocate the gradient. The step and the slots are left to the caller.
  ParameterUpdate(ParameterStorage& parameter, bool was_dense)
      : dtype(parameter.dtype),
        cols(parameter.cols),
        weights(parameter.values.data()),
        gradient(parameter.gradient->rows_for_step(was_dense)) {}

  Dtype dtype;
  Index cols;
  void* weights;
  GradientRows gradient;
  double gradient_limit = 0;
  RuleStep step;
  std::array<void*, max_slots> slots = {};
  Index slot_stride = 0;
  std::int64_t* row_counts = nullptr;  ///< Null unless the rule counts.
  bool whole_rows = false;             ///< The rule needs a row's gradient in one piece.
  Range place;                         ///< Among the costs of all updates.

  static constexpr Index dense_piece = 1024;

  [[nodiscard]] bool cuts_rows() const { return gradient.dense && !whole_rows; }
  [[nodiscard]] Index piece_cols() const { return cuts_rows() ? std::min(cols, dense_piece) : cols; }
  [[nodiscard]] Index pieces_per_row() const { return cuts_rows() ? ceil_div(cols, dense_piece) : 1; }
  [[nodiscard]] Index piece_count() const { return gradient.count * pieces_per_row(); }
  /// In elements.
  [[nodiscard]] Index piece_cost() const { return piece_cols() + row_miss_cost; }

  /// Puts the pieces after those that end at `start`. A dense parameter becomes one row if nothing depends on its
  /// rows, as the rounding of 16-bit weights does.
  void lay_out(Index start) {
    if (cuts_rows() && slot_stride == cols && info_of(dtype).bytes > 2) {
      cols *= gradient.count;
      gradient.count = 1;
    }
    place = {start, start + piece_count() * piece_cost()};
  }

  [[nodiscard]] TRAINKERN_DETAIL_NOINLINE Range pieces_in(Range share) const {
    Range pieces{0, piece_count()};
    if (place.begin < share.begin) pieces.begin = ceil_div(share.begin - place.begin, piece_cost());
    if (place.end > share.end) pieces.end = ceil_div(share.end - place.begin, piece_cost());
    return pieces;
  }

  /// Where a piece starts in the gradient.
  [[nodiscard]] Index start_of(Index piece) const {
    return piece / pieces_per_row() * cols + piece % pieces_per_row() * piece_cols();
  }

  /// Once the step is set.
  template <class Rule>
  void set_gradient_limit() {
    with_real_type(dtype, [&]<class T>(T /*zero*/) { gradient_limit = detail::gradient_limit<Rule, T>(step); });
  }

  /// Whether a share's part of the gradient lies within the limit.
  [[nodiscard]] bool within_limit(Range share, Isa isa) const {
    Range elements{0, gradient.count * cols};
    const bool whole = place.begin >= share.begin && place.end <= share.end;
    if (!whole && elements.size() > 0) elements = {start_of(pieces_in(share).begin), start_of(pieces_in(share).end)};
    double largest = 0;
    with_compute_type(dtype, [&]<class C>(C /*zero*/) {
      largest = largest_magnitude_on(isa, static_cast<const C*>(gradient.values) + elements.begin, elements.size());
    });
    return largest <= gradient_limit;
  }

  /// Row by row, for the parameter's own number of columns.
  TRAINKERN_DETAIL_COLD void check_gradient(const FiniteCheck& check, Index row_size) const {
    with_compute_type(dtype, [&]<class C>(C /*zero*/) {
      for (Index i = 0; i * row_size < gradient.count * cols; ++i)
        check.row(gradient.id(i), static_cast<const C*>(gradient.values) + i * row_size, row_size);
    });
  }

  /// Starts to fetch the first lines of a dense update, which are all that a small parameter has.
  TRAINKERN_DETAIL_NOINLINE void prefetch_start() const {
    if (!gradient.dense) return;
    constexpr Index most_bytes = 4 * cache_line;
    const Index bytes = std::min(cols * compute_bytes(dtype), most_bytes);
    for (Index byte = 0; byte < bytes; byte += cache_line) {
      prefetch(weights, byte);
      prefetch(gradient.values, byte);
      for (const void* slot : slots) {
        if (slot != nullptr) prefetch(slot, byte);
      }
    }
  }

  template <class T>
  [[nodiscard]] TRAINKERN_DETAIL_INLINE TableRow<T> row(Index r) const {
    const auto slot = [&](void* data) {
      return data == nullptr ? nullptr : static_cast<Compute<T>*>(data) + r * slot_stride;
    };
    return {.weights = static_cast<T*>(weights) + r * cols,
            .slots = {slot(slots[0]), slot(slots[1])},
            .count = row_counts == nullptr ? nullptr : row_counts + r};
  }
};

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/optim/cpu/updates.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

/// Calls work(share, the updates that reach into it) on the context's threads. They have been laid out in this order.
template <class Work>
void share_out_updates(const ParameterUpdate* updates, Index count, const Context& context, const Work& work) {
  if (count == 0) return;
  const Index total_cost = updates[count - 1].place.end;
  const Sharing sharing{.size = total_cost, .tasks = task_count(context, total_cost, row_task_size)};
  for_each_share(context, sharing, [&](Range share) {
    const FlushSubnormals flush;
    const auto ends_before_share = [&](const ParameterUpdate& update) { return update.place.end <= share.begin; };
    const auto starts_before_end = [&](const ParameterUpdate& update) { return update.place.begin < share.end; };
    const ParameterUpdate* const first = std::partition_point(updates, updates + count, ends_before_share);
    work(share, first, std::partition_point(first, updates + count, starts_before_end));
  });
}

template <class = void>  // so that only a program with an optimizer compiles it
bool gradients_within_limits(const ParameterUpdate* updates, Index count, const Context& context) {
  constexpr Index prefetch_distance = 8;
  std::atomic<bool> within = true;
  share_out_updates(updates, count, context, [&](Range share, const ParameterUpdate* next, const ParameterUpdate* end) {
    for (; next != end; ++next) {
      if (end - next > prefetch_distance) prefetch(next[prefetch_distance].gradient.values);
      if (!next->within_limit(share, context.isa)) within = false;
    }
  });
  return within;
}

template <class Rule>
void run_updates(const Rule& rule, const ParameterUpdate* updates, Index count, const Context& context) {
  share_out_updates(updates, count, context, [&](Range share, const ParameterUpdate* next, const ParameterUpdate* end) {
    while (next != end) {
      with_compute_type(next->dtype, [&]<class C>(C /*zero*/) {
        next = dispatch(context.isa, [&](auto target) { return update_parameters<C>(target, rule, next, end, share); });
      });
    }
  });
}

}  // namespace trainkern::detail
