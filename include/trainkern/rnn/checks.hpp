#pragma once

// What the cells check before they write.

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "trainkern/core/check.hpp"
#include "trainkern/rnn/tape.hpp"

namespace trainkern::detail {

inline Layout checked_layout(const Check& check, const Wiring& wiring, Index inputs, Index units,
                             const RnnOptions& options) {
  check.that(inputs >= 1, "inputs is ", inputs, ", but must be at least 1");
  check.that(units >= 1, "units is ", units, ", but must be at least 1");
  const Index largest_block = checked_product(check.function, std::max(inputs, units), units);
  checked_product(check.function, largest_block, max_gates * cache_line);
  Layout layout{wiring};
  layout.inputs = inputs;
  layout.units = units;
  layout.block = units;
  layout.options = options;
  return layout;
}

/// The arguments are an RnnForward of the host or of the device.
template <class Arguments>
void check_masks(const Check& check, const Layout& layout, const Arguments& a) {
  const Index batch = a.x.batch();
  const auto check_set = [&](std::string_view name, auto masks, Index cols) {
    check.that(masks.size() <= 1 || std::ssize(masks) == layout.gate_count, name, " has ", masks.size(),
               " masks, but must have none, 1 or one for each of the ", layout.gate_count, " gates");
    for (const auto& mask : masks) {
      const bool fits = (mask.rows() == batch || mask.rows() == 1) && mask.cols() == cols;
      check.that(fits, name, " has a mask of ", mask.rows(), " x ", mask.cols(), ", but each must be ", batch, " x ",
                 cols, ", or have one row for the whole batch");
    }
  };
  check_set("input_masks", a.input_masks, layout.inputs);
  check_set("recurrent_masks", a.recurrent_masks, layout.units);
}

template <class T>
void check_weights(const Check& check, const Layout& layout, const RnnWeights<const T>& weights) {
  const Index width = layout.gate_count * layout.units;
  check.required("kernel", weights.kernel, layout.inputs, width);
  check.required("recurrent_kernel", weights.recurrent_kernel, layout.units, width);
  check.shape("bias", weights.bias, width);
  check.that(layout.has_recurrent_bias || !weights.recurrent_bias.given(),
             "recurrent_bias is given, but only a GRU with reset_after has one");
  check.shape("recurrent_bias", weights.recurrent_bias, width);
}

TRAINKERN_DETAIL_INLINE bool meet(Range p, Range q) { return p.begin < q.end && q.begin < p.end; }

/// Whether a call is one step of one sample, without padding or resets, that the checks below would pass. For a small
/// cell the full checks take longer than the step.
template <class T>
bool is_plain_step(const Layout& layout, bool has_c, const RnnForward<T>& a) {
  const auto is_one_row = [](const auto& sequence, Index size) {
    return sequence.steps() == 1 && sequence.batch() == 1 && sequence.features() == size;
  };
  const auto fits = [&](const auto& state) {
    return !state.given() || (state.rows() == 1 && state.cols() == layout.units);
  };
  if (!is_one_row(a.x, layout.inputs) || (a.y.given() && !is_one_row(a.y, layout.units))) return false;
  if (!fits(a.h0) || !fits(a.c0) || !fits(a.h) || !fits(a.c)) return false;
  if (a.lengths.given() || a.valid.given() || a.reset.given() || (!has_c && (a.c0.given() || a.c.given())))
    return false;

  const auto bytes = [](const auto* data, Index count) {
    const auto start = static_cast<Index>(reinterpret_cast<std::uintptr_t>(data));
    return Range{start, start + count * size_of<decltype(*data)>};
  };
  const Range x = bytes(a.x.data(), a.x.features()), y = bytes(a.y.data(), a.y.features());
  const Range h0 = bytes(a.h0.data(), a.h0.cols()), c0 = bytes(a.c0.data(), a.c0.cols());
  const Range h = bytes(a.h.data(), a.h.cols()), c = bytes(a.c.data(), a.c.cols());
  if (meet(y, x) || meet(y, h0) || meet(y, c0)) return false;
  if (meet(h, x) || meet(h, y) || meet(h, c0) || (h.begin != h0.begin && meet(h, h0))) return false;
  return !(meet(c, x) || meet(c, y) || meet(c, h0) || meet(c, h) || (c.begin != c0.begin && meet(c, c0)));
}

/// It reads no element.
template <class T>
TRAINKERN_DETAIL_NOINLINE void check_forward_shapes(const Check& check, const Layout& layout, bool has_c,
                                                    const RnnForward<T>& a) {
  const Index steps = a.x.steps(), batch = a.x.batch();
  check.given("x", a.x);
  check.that(a.x.features() == layout.inputs, "x has ", a.x.features(), " features, but the cell has ", layout.inputs,
             " inputs");
  check.shape("y", a.y, steps, batch, layout.units);
  check.that(has_c || !(a.c0.given() || a.c.given()), "c0 or c is given, but this cell's only state is h");
  check.shape("h0", a.h0, batch, layout.units);
  check.shape("c0", a.c0, batch, layout.units);
  check.shape("h", a.h, batch, layout.units);
  check.shape("c", a.c, batch, layout.units);

  check.that(!(a.lengths.given() && a.valid.given()), "both lengths and valid are given, but only one may be");
  check.shape("lengths", a.lengths, batch);
  check.shape("valid", a.valid, steps, batch, 1);
  check.shape("reset", a.reset, steps, batch, 1);
  check.apart(
      {{"y", a.y}, {.name = "h", .bytes = a.h, .may_be = {"h0"}}, {.name = "c", .bytes = a.c, .may_be = {"c0"}}},
      {{"x", a.x}, {"h0", a.h0}, {"c0", a.c0}, {"lengths", a.lengths}, {"valid", a.valid}, {"reset", a.reset}});
}

[[noreturn]] inline void refuse_length(const Check& check, Index sample, std::int64_t length, Index steps) {
  fail(check.function, "lengths[", sample, "] is ", length, ", but must lie in [0, ", steps, "]");
}

/// All but the masks.
template <class T>
void check_forward(const Check& check, const Layout& layout, bool has_c, const RnnForward<T>& a) {
  if (is_plain_step(layout, has_c, a)) return;
  check_forward_shapes(check, layout, has_c, a);
  for (Index i = 0; i < a.lengths.size(); ++i) {
    if (a.lengths[i] < 0 || a.lengths[i] > a.x.steps()) refuse_length(check, i, a.lengths[i], a.x.steps());
  }
}

/// Which of the optional weights a cell was given.
struct BiasesSet {
  bool bias = false, recurrent_bias = false;
};

template <class T>
void check_weight_gradients(const Check& check, const Layout& layout, BiasesSet set, const RnnWeights<T>& d) {
  if (!d.kernel.given() && !d.recurrent_kernel.given() && !d.bias.given() && !d.recurrent_bias.given()) return;
  const auto match = [&](std::string_view name, bool given, bool wanted) {
    check.that(given == wanted, name,
               given ? " is given, but that weight was not set" : " is absent, but that weight was set",
               ": d_weights must be wholly absent, or have one gradient for each weight");
  };
  match("d_weights.kernel", d.kernel.given(), true);
  match("d_weights.recurrent_kernel", d.recurrent_kernel.given(), true);
  match("d_weights.bias", d.bias.given(), set.bias);
  match("d_weights.recurrent_bias", d.recurrent_bias.given(), set.recurrent_bias);
  const Index width = layout.gate_count * layout.units;
  check.shape("d_weights.kernel", d.kernel, layout.inputs, width);
  check.shape("d_weights.recurrent_kernel", d.recurrent_kernel, layout.units, width);
  check.shape("d_weights.bias", d.bias, width);
  check.shape("d_weights.recurrent_bias", d.recurrent_bias, width);
}

/// Of the tape it takes the sizes.
template <class T, class Tape>
void check_backward(const Check& check, const Layout& layout, bool has_c, const Tape& tape, const RnnBackward<T>& a) {
  check.shape("d_y", a.d_y, tape.steps, tape.batch, layout.units);
  check.shape("d_x", a.d_x, tape.steps, tape.batch, layout.inputs);
  check.that(has_c || !(a.d_c0.given() || a.d_c.given()), "d_c0 or d_c is given, but this cell's only state is h");
  check.shape("d_h", a.d_h, tape.batch, layout.units);
  check.shape("d_c", a.d_c, tape.batch, layout.units);
  check.shape("d_h0", a.d_h0, tape.batch, layout.units);
  check.shape("d_c0", a.d_c0, tape.batch, layout.units);
  const RnnWeights<Compute<T>>& d = a.d_weights;
  check.apart({{"d_x", a.d_x},
               {.name = "d_h0", .bytes = a.d_h0, .may_be = {"d_h"}},
               {.name = "d_c0", .bytes = a.d_c0, .may_be = {"d_c"}},
               {"d_weights.kernel", d.kernel},
               {"d_weights.recurrent_kernel", d.recurrent_kernel},
               {"d_weights.bias", d.bias},
               {"d_weights.recurrent_bias", d.recurrent_bias}},
              {{"d_y", a.d_y}, {"d_h", a.d_h}, {"d_c", a.d_c}});
}

}  // namespace trainkern::detail
