#pragma once

#include "support/data.hpp"
#include "trainkern/matmul.hpp"

namespace trainkern::bench {

/// Times step(context) in bf16 against itself in float, and names the method. It says so if there is none.
template <class Step>
void measure_bf16(benchmark::State& state, const Context& full, Step step) {
  Context bf16 = full;
  bf16.precision = Precision::bf16;
  const ProductMethod method = product_method(bf16);
  if (method == ProductMethod::float_vectors) {
    state.SetLabel("bf16 does not run here: products stay float");
  } else {
    state.SetLabel(method == ProductMethod::bf16_pairs ? "bf16 pairs" : "AMX tiles");
  }
  measure_against(
      state, [&] { step(bf16); }, [&] { step(full); });
}

}  // namespace trainkern::bench
