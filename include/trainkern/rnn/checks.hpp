#pragma once

// What the cells check before they write.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "trainkern/core/check.hpp"
#include "trainkern/rnn/tape.hpp"
#include "trainkern/rnn/weight_list.hpp"

namespace trainkern::detail {

/// The arguments are an RnnForward of the host or of the device.
template <class Arguments>
void check_masks(const Check& check, const CellShape& shape, const Arguments& a) {
  const Index batch = a.x.batch();
  const auto check_set = [&](std::string_view name, auto masks, std::span<const Index> widths) {
    check.that(masks.empty() || !widths.empty(), name, " is given, but the cell's equations have no such dropout");
    check.that(masks.size() <= 1 || masks.size() == widths.size(), name, " has ", masks.size(),
               " masks, but must have none, 1 or one for each of the ", widths.size(), " that the cell applies");
    for (std::size_t i = 0; i < widths.size() && !masks.empty(); ++i) {
      const auto& mask = *mask_of(masks, static_cast<int>(i));
      const bool fits = (mask.rows() == batch || mask.rows() == 1) && mask.cols() == widths[i];
      check.that(fits, name, " has a mask of ", mask.rows(), " x ", mask.cols(), ", but it must be ", batch, " x ",
                 widths[i], ", or have one row for the whole batch");
    }
  };
  check_set("input_masks", a.input_masks, shape.input_masks);
  check_set("recurrent_masks", a.recurrent_masks, shape.recurrent_masks);
}

/// An absent view passes. `prefix` comes before the weight's name in a message.
template <class T>
void check_shape_of(const Check& check, std::string_view prefix, const CellWeight& weight, const MatrixView<T>& view) {
  if (!view.given() || (view.rows() == weight.rows && view.cols() == weight.cols)) return;
  if (weight.is_vector && view.rows() == 1)
    fail(check.function, prefix, weight.name, " has ", view.cols(), " elements, but must have ", weight.cols);
  fail(check.function, prefix, weight.name, " is ", view.rows(), " x ", view.cols(), ", but must be ", weight.rows,
       " x ", weight.cols);
}

/// Throws Error on a weight that the cell does not have, or that is listed twice.
template <class T>
void check_names(const Check& check, std::string_view prefix, const CellShape& shape, const WeightList<T>& list) {
  for (std::size_t i = 0; i < list.size(); ++i) {
    const NamedWeight<T> weight = list.listed(i);
    if (weight.value.given() && shape.weight(weight.name) == nullptr) {
      fail(check.function, prefix, weight.name, " is given, but the cell has no such weight",
           weight.name == "recurrent_bias" ? ": among LSTMs and GRUs, only a GRU with reset_after has one" : "");
    }
    for (std::size_t k = 0; k < i; ++k)
      check.that(list.listed(k).name != weight.name, prefix, weight.name, " is given twice");
  }
}

template <class T>
TRAINKERN_DETAIL_NOINLINE void check_weights(const Check& check, const CellShape& shape,
                                             const WeightList<const T>& weights) {
  check_names(check, "", shape, weights);
  for (const CellWeight& weight : shape.weights) {
    const MatrixView<const T> view = weights.find(weight.name);
    if (!weight.is_bias) check.given(weight.name, view);
    check_shape_of(check, "", weight, view);
  }
}

TRAINKERN_DETAIL_INLINE bool ranges_overlap(Range p, Range q) { return p.begin < q.end && q.begin < p.end; }

/// Whether a call is one step of one sample, without padding or resets, that the checks below would pass. For a small
/// cell the full checks take longer than the step.
template <class T>
bool is_plain_step(const CellShape& shape, const RnnForward<T>& a) {
  const auto is_one_row = [](const auto& sequence, Index size) {
    return sequence.steps() == 1 && sequence.batch() == 1 && sequence.features() == size;
  };
  const auto fits = [&](const auto& state, Index size) {
    return !state.given() || (state.rows() == 1 && state.cols() == size && size > 0);
  };
  if (!is_one_row(a.x, shape.inputs) || (a.y.given() && !is_one_row(a.y, shape.outputs))) return false;
  if (!fits(a.h0, shape.h_size) || !fits(a.c0, shape.c_size) || !fits(a.h, shape.h_size) || !fits(a.c, shape.c_size))
    return false;
  if (a.lengths.given() || a.valid.given() || a.reset.given() || a.last.given()) return false;

  const auto bytes = [](const auto* data, Index count) {
    const auto start = static_cast<Index>(reinterpret_cast<std::uintptr_t>(data));
    return Range{start, start + count * size_of<decltype(*data)>};
  };
  const Range x = bytes(a.x.data(), a.x.features()), y = bytes(a.y.data(), a.y.features());
  const Range h0 = bytes(a.h0.data(), a.h0.cols()), c0 = bytes(a.c0.data(), a.c0.cols());
  const Range h = bytes(a.h.data(), a.h.cols()), c = bytes(a.c.data(), a.c.cols());
  if (ranges_overlap(y, x) || ranges_overlap(y, h0) || ranges_overlap(y, c0)) return false;
  if (ranges_overlap(h, x) || ranges_overlap(h, y) || ranges_overlap(h, c0) ||
      (h.begin != h0.begin && ranges_overlap(h, h0)))
    return false;
  return !(ranges_overlap(c, x) || ranges_overlap(c, y) || ranges_overlap(c, h0) || ranges_overlap(c, h) ||
           (c.begin != c0.begin && ranges_overlap(c, c0)));
}

/// Checks shapes and overlaps. It reads no element, so the views may be of device memory.
template <class T>
TRAINKERN_DETAIL_NOINLINE void check_forward_shapes(const Check& check, const CellShape& shape,
                                                    const RnnForward<T>& a) {
  const Index steps = a.x.steps(), batch = a.x.batch();
  check.given("x", a.x);
  check.that(a.x.features() == shape.inputs, "x has ", a.x.features(), " features, but the cell has ", shape.inputs,
             " inputs");
  check.shape("y", a.y, steps, batch, shape.outputs);
  check.shape("last", a.last, batch, shape.outputs);
  check.that(shape.c_size > 0 || !(a.c0.given() || a.c.given()), "c0 or c is given, but this cell's only state is h");
  check.shape("h0", a.h0, batch, shape.h_size);
  check.shape("c0", a.c0, batch, shape.c_size);
  check.shape("h", a.h, batch, shape.h_size);
  check.shape("c", a.c, batch, shape.c_size);

  check.that(!(a.lengths.given() && a.valid.given()), "both lengths and valid are given, but only one may be");
  check.shape("lengths", a.lengths, batch);
  check.shape("valid", a.valid, steps, batch, 1);
  check.shape("reset", a.reset, steps, batch, 1);
  check.apart({{"y", a.y},
               {"last", a.last},
               {.name = "h", .bytes = a.h, .may_be = {"h0"}},
               {.name = "c", .bytes = a.c, .may_be = {"c0"}}},
              {{"x", a.x}, {"h0", a.h0}, {"c0", a.c0}, {"lengths", a.lengths}, {"valid", a.valid}, {"reset", a.reset}});
}

[[noreturn]] inline void refuse_length(const Check& check, Index sample, std::int64_t length, Index steps) {
  fail(check.function, "lengths[", sample, "] is ", length, ", but must lie in [0, ", steps, "]");
}

/// Checks all arguments but the masks.
template <class T>
void check_forward(const Check& check, const CellShape& shape, const RnnForward<T>& a) {
  if (is_plain_step(shape, a)) return;
  check_forward_shapes(check, shape, a);
  for (Index i = 0; i < a.lengths.size(); ++i) {
    if (a.lengths[i] < 0 || a.lengths[i] > a.x.steps()) refuse_length(check, i, a.lengths[i], a.x.steps());
  }
}

/// Which of a cell's weights it was given.
class WeightsSet {
 public:
  WeightsSet() = default;
  explicit WeightsSet(const CellShape& shape) : is_set_(std::ssize(shape.weights)) {}

  template <class T>
  void assign(const WeightList<T>& weights) {
    for (int i = 0; i < is_set_.size(); ++i) is_set_[i] = weights[i].given();
  }
  bool operator[](int weight) const { return is_set_[weight]; }

 private:
  Buffer<bool> is_set_;
};

/// The gradients must be wholly absent, or have one of the right shape, in memory of its own, for each weight in `set`.
template <class X, class T = Compute<X>>
TRAINKERN_DETAIL_NOINLINE void check_weight_gradients(const Check& check, const CellShape& shape, const WeightsSet& set,
                                                      const RnnBackward<X>& a) {
  const bool is_named = !a.d_named_weights.empty();
  const std::string_view prefix = is_named ? "d_named_weights." : "d_weights.";
  check.that(!is_named || WeightList<T>(shape, a.d_weights).empty(), "both d_weights and d_named_weights are given");
  const WeightList<T> gradients = gradients_in(shape, a);
  if (gradients.empty()) return;
  check_names(check, prefix, shape, gradients);

  for (int i = 0; i < std::ssize(shape.weights); ++i) {
    const CellWeight& weight = shape.weights[static_cast<std::size_t>(i)];
    const MatrixView<T> gradient = gradients[i];
    check.that(gradient.given() == set[i], prefix, weight.name,
               set[i] ? " is absent, but that weight was set" : " is given, but that weight was not set",
               ": the gradients must be wholly absent, or have one for each weight");
    check_shape_of(check, prefix, weight, gradient);

    const Footprint bytes = gradient;
    const auto check_apart = [&](std::string_view other_prefix, std::string_view other, const Footprint& other_bytes) {
      check.that(!bytes.overlaps(other_bytes), prefix, weight.name, " overlaps ", other_prefix, other,
                 ", but must have memory of its own");
    };
    for (int k = 0; k < i; ++k) check_apart(prefix, shape.weights[static_cast<std::size_t>(k)].name, gradients[k]);
    for (const Argument& other : std::initializer_list<Argument>{{"d_y", a.d_y},
                                                                 {"d_last", a.d_last},
                                                                 {"d_x", a.d_x},
                                                                 {"d_h", a.d_h},
                                                                 {"d_c", a.d_c},
                                                                 {"d_h0", a.d_h0},
                                                                 {"d_c0", a.d_c0}})
      check_apart("", other.name, other.bytes);
  }
}

/// It reads only `steps` and `batch` of the tape, which may be the host's or the device's.
template <class T, class Tape>
void check_backward(const Check& check, const CellShape& shape, const Tape& tape, const RnnBackward<T>& a) {
  check.shape("d_y", a.d_y, tape.steps, tape.batch, shape.outputs);
  check.shape("d_last", a.d_last, tape.batch, shape.outputs);
  check.shape("d_x", a.d_x, tape.steps, tape.batch, shape.inputs);
  check.that(shape.c_size > 0 || !(a.d_c0.given() || a.d_c.given()),
             "d_c0 or d_c is given, but this cell's only state is h");
  check.shape("d_h", a.d_h, tape.batch, shape.h_size);
  check.shape("d_c", a.d_c, tape.batch, shape.c_size);
  check.shape("d_h0", a.d_h0, tape.batch, shape.h_size);
  check.shape("d_c0", a.d_c0, tape.batch, shape.c_size);
  check.apart({{"d_x", a.d_x},
               {.name = "d_h0", .bytes = a.d_h0, .may_be = {"d_h"}},
               {.name = "d_c0", .bytes = a.d_c0, .may_be = {"d_c"}}},
              {{"d_y", a.d_y}, {"d_last", a.d_last}, {"d_h", a.d_h}, {"d_c", a.d_c}});
}

}  // namespace trainkern::detail
