#include "kernels/simd.hpp"

#include <trainkern/simd/activations.hpp>

#define TRAINKERN_DETAIL_KERNEL "kernels/probes.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::test {

void run_activations(Isa isa, const float* x, float* sigmoids, float* tanhs, Index size) {
  detail::dispatch(isa, [&](auto target) { probe_activations(target, x, sigmoids, tanhs, size); });
}

void run_exponentials(Isa isa, const float* x, float* exponentials, Index size) {
  detail::dispatch(isa, [&](auto target) { probe_exponentials(target, x, exponentials, size); });
}

void run_logarithms(Isa isa, const float* x, float* logarithms, Index size) {
  detail::dispatch(isa, [&](auto target) { probe_logarithms(target, x, logarithms, size); });
}

template <class T>
void run_conversions(Isa isa, const float* wide, T* narrow, float* back, Index size) {
  detail::dispatch(isa, [&](auto target) {
    probe_conversion(target, wide, narrow, size);
    probe_conversion(target, narrow, back, size);
  });
}

template void run_conversions(Isa, const float*, Eigen::half*, float*, Index);
template void run_conversions(Isa, const float*, Eigen::bfloat16*, float*, Index);

}  // namespace trainkern::test
