// Compiles the file that TRAINKERN_DETAIL_KERNEL names for the GPU, as for_each_isa.inl does for the CPU.

#pragma push_macro("TRAINKERN_DETAIL_INLINE")
#pragma push_macro("TRAINKERN_DETAIL_COLD")
#pragma push_macro("TRAINKERN_DETAIL_UNROLL")
#undef TRAINKERN_DETAIL_INLINE
#undef TRAINKERN_DETAIL_COLD
#undef TRAINKERN_DETAIL_UNROLL
#define TRAINKERN_DETAIL_INLINE __device__ __forceinline__
#define TRAINKERN_DETAIL_COLD __device__
#define TRAINKERN_DETAIL_UNROLL TRAINKERN_DETAIL_DEVICE_UNROLL

namespace trainkern::detail::gpu {
#include TRAINKERN_DETAIL_KERNEL
}

#pragma pop_macro("TRAINKERN_DETAIL_INLINE")
#pragma pop_macro("TRAINKERN_DETAIL_COLD")
#pragma pop_macro("TRAINKERN_DETAIL_UNROLL")
#undef TRAINKERN_DETAIL_KERNEL
