#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "trainkern/nn/cpu/dense_layer.hpp"
#include "trainkern/rnn/snapshot.hpp"

namespace trainkern {

template <class T>
class Mlp;

/// What an Mlp's backward needs of one forward: the input of each layer, and the slopes that do not follow from those.
///
/// It keeps its memory from call to call.
template <class T>
class MlpTape {
 public:
  /// True until a training forward fills it, and again once a backward has used it up.
  [[nodiscard]] bool empty() const { return filled_under_.token == nullptr; }
  /// Forgets the forward.
  void clear() { filled_under_.token.reset(); }
  /// The memory held.
  [[nodiscard]] Index bytes() const { return memory_.bytes(); }

 private:
  friend Mlp<T>;

  detail::Buffer<T> memory_;
  detail::Snapshot filled_under_;  // which Mlp filled it, with which version of its weights
  Index rows_ = 0;
  bool evaluated_since_ = false;  // whether the last forward with this tape was an evaluation
};

namespace detail {

/// Where an Mlp's matrices lie, in a tape and in scratch. Level 0 is x, and level i + 1 the output of layer i.
template <class T>
class MlpLayout {
 public:
  struct Level {
    Index cols = 0;
    Activation activation = Activation::linear;
    bool keeps_values = true, keeps_slopes = false;  // in the tape
  };

  void add(const Level& level) {
    const Index stride = level.cols * size_of<T> > cache_line ? spread_stride<T>(level.cols) : level.cols;
    places_.push_back({.level = level, .stride = stride, .start = tape_width_});
    tape_width_ += (level.keeps_values ? stride : 0) + (level.keeps_slopes ? stride : 0);
    const bool needs_scratch = places_.size() > 1 && (level.keeps_values || level.keeps_slopes);
    if (needs_scratch) scratch_width_ = std::max(scratch_width_, stride);
  }

  [[nodiscard]] Index tape_size(Index rows) const { return checked_product("Mlp", padded(rows), tape_width_); }
  [[nodiscard]] Index scratch_size(Index rows) const {
    return checked_product("Mlp", padded(rows), 2 * scratch_width_);
  }

  [[nodiscard]] DenseOutput<T> in_tape(T* tape, Index rows, Index i) const {
    const Place& place = place_of(i);
    const Index slopes_start = place.start + (place.level.keeps_values ? place.stride : 0);
    DenseOutput<T> output{.activation = place.level.activation};
    if (place.level.keeps_values) output.values = matrix(place, tape + padded(rows) * place.start, rows);
    if (place.level.keeps_slopes) output.slopes = matrix(place, tape + padded(rows) * slopes_start, rows);
    return output;
  }

  /// Neighbouring levels take turns in the two halves. They hold values in an evaluation, and gradients in a backward.
  [[nodiscard]] MatrixView<T> in_scratch(T* scratch, Index rows, Index i) const {
    return matrix(place_of(i), scratch + i % 2 * padded(rows) * scratch_width_, rows);
  }

 private:
  struct Place {
    Level level;
    Index stride, start;  // in columns
  };

  /// So that each matrix starts a cache line.
  static Index padded(Index rows) { return round_up(rows, cache_line / size_of<T>); }
  static MatrixView<T> matrix(const Place& place, T* data, Index rows) {
    return {data, rows, place.level.cols, place.stride};
  }
  [[nodiscard]] const Place& place_of(Index i) const { return places_[static_cast<std::size_t>(i)]; }

  std::vector<Place> places_;
  Index tape_width_ = 0, scratch_width_ = 0;
};

}  // namespace detail
}  // namespace trainkern
