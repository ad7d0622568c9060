#pragma once

// Hand-fused equations, as the time loops run them.

#include <algorithm>
#include <array>
#include <cstddef>

#include "trainkern/rnn/cpu/records.hpp"
#include "trainkern/simd/activations.hpp"

#define TRAINKERN_DETAIL_KERNEL "trainkern/rnn/cpu/fused/gates.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

template <class Equations, Pass pass>
void gate_kernel(Isa isa, const EquationJob<float>& job) {
  dispatch(isa, [&](auto target) { run_gates<Equations, pass>(target, job); });
}

}  // namespace trainkern::detail
