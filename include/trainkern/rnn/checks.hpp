#pragma once

// What the cells check before they write.

#include <string_view>

#include "trainkern/core/check.hpp"
#include "trainkern/rnn/tape.hpp"

namespace trainkern::detail {

inline void check_masks(const Check& check, const Layout& layout, std::string_view name, Masks masks, Index rows,
                        Index cols) {
  check.that(masks.size() <= 1 || std::ssize(masks) == layout.gate_count, name, " has ", masks.size(),
             " masks, but must have none, 1 or one for each of the ", layout.gate_count, " gates");
  for (const DropoutMask& mask : masks) {
    check.that(mask.rows() == rows && mask.cols() == cols, name, " has a mask of ", mask.rows(), " x ", mask.cols(),
               ", but each must be ", rows, " x ", cols);
  }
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

template <class T>
void check_forward(const Check& check, Phase phase, const Layout& layout, bool has_c, const RnnForward<T>& a) {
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
  for (Index i = 0; i < a.lengths.size(); ++i) {
    check.that(a.lengths[i] >= 0 && a.lengths[i] <= steps, "lengths[", i, "] is ", a.lengths[i],
               ", but must lie in [0, ", steps, "]");
  }
  if (phase == Phase::real) {  // in a rehearsal they are not drawn yet
    check_masks(check, layout, "input_masks", a.input_masks, batch, layout.inputs);
    check_masks(check, layout, "recurrent_masks", a.recurrent_masks, batch, layout.units);
  }
  check.apart(
      {{"y", a.y}, {.name = "h", .bytes = a.h, .may_be = {"h0"}}, {.name = "c", .bytes = a.c, .may_be = {"c0"}}},
      {{"x", a.x}, {"h0", a.h0}, {"c0", a.c0}, {"lengths", a.lengths}, {"valid", a.valid}, {"reset", a.reset}});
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

template <class T>
void check_backward(const Check& check, const Layout& layout, bool has_c, const Recording<T>& tape,
                    const RnnBackward<T>& a) {
  check.shape("d_y", a.d_y, tape.steps, tape.batch, layout.units);
  check.shape("d_x", a.d_x, tape.steps, tape.batch, layout.inputs);
  check.that(has_c || !(a.d_c0.given() || a.d_c.given()), "d_c0 or d_c is given, but this cell's only state is h");
  check.shape("d_h", a.d_h, tape.batch, layout.units);
  check.shape("d_c", a.d_c, tape.batch, layout.units);
  check.shape("d_h0", a.d_h0, tape.batch, layout.units);
  check.shape("d_c0", a.d_c0, tape.batch, layout.units);
  const RnnWeights<T>& d = a.d_weights;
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
