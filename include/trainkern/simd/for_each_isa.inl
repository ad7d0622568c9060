// Compiles the file that TRAINKERN_DETAIL_KERNEL names once for each instruction set, in that set's namespace:
//
//   #define TRAINKERN_DETAIL_KERNEL "trainkern/dropout/cpu/passes.inl"
//   #include "trainkern/simd/for_each_isa.inl"
//
// The kernel file includes nothing, and its entry points take a `Target` first, for `dispatch`.

// nvcc takes an array of vectors for one that was never set.
#if defined(__NVCC__)
#pragma nv_diagnostic push
#pragma nv_diag_suppress 549
#endif

namespace trainkern::detail::portable {
#include TRAINKERN_DETAIL_KERNEL
}

#if defined(TRAINKERN_DETAIL_X86)
TRAINKERN_DETAIL_BEGIN_AVX2
namespace trainkern::detail::avx2 {
#include TRAINKERN_DETAIL_KERNEL
}
TRAINKERN_DETAIL_END_TARGET

TRAINKERN_DETAIL_BEGIN_AVX512
namespace trainkern::detail::avx512 {
#include TRAINKERN_DETAIL_KERNEL
}
TRAINKERN_DETAIL_END_TARGET
#endif

#if defined(TRAINKERN_DETAIL_NEON)
namespace trainkern::detail::neon {
#include TRAINKERN_DETAIL_KERNEL
}
#endif

#if defined(__NVCC__)
#pragma nv_diagnostic pop
#endif

#undef TRAINKERN_DETAIL_KERNEL
