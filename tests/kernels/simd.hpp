#pragma once

// Single primitives over arrays. They are compiled as the kernels are, since optimisation fuses their arithmetic.

#include <trainkern/core/isa.hpp>
#include <trainkern/core/types.hpp>

namespace trainkern::test {

void run_activations(Isa isa, const float* x, float* sigmoids, float* tanhs, Index size);
void run_exponentials(Isa isa, const float* x, float* exponentials, Index size);
void run_logarithms(Isa isa, const float* x, float* logarithms, Index size);

/// To a 16-bit type, and back.
template <class T>
void run_conversions(Isa isa, const float* wide, T* narrow, float* back, Index size);

}  // namespace trainkern::test
