#pragma once

// What the library asks of the compiler beyond standard C++. An unknown compiler does without.

#if defined(__GNUC__)
#define TRAINKERN_DETAIL_INLINE [[gnu::always_inline]] inline
// For what has many callers and gains nothing from inlining: each copy would cost compile time.
#define TRAINKERN_DETAIL_NOINLINE [[gnu::noinline]]
// For what runs once or on a fault. It is compiled for size, which is also quicker. GCC does the same to all that
// follows a call of it, so never give it to a function that a user's code always reaches, such as a constructor.
#define TRAINKERN_DETAIL_COLD [[gnu::cold, gnu::noinline]]
#else
#define TRAINKERN_DETAIL_INLINE inline
#define TRAINKERN_DETAIL_NOINLINE
#define TRAINKERN_DETAIL_COLD
#endif

// For what the GPU's kernels call too. It may not call the standard library's constexpr functions, such as std::min.
#if defined(__CUDACC__)
#define TRAINKERN_DETAIL_HOST_DEVICE __host__ __device__
#else
#define TRAINKERN_DETAIL_HOST_DEVICE
#endif

// Names an instance of a template that the library trainkern::precompiled holds. A program that links it does not
// compile that instance again. Compilers still instantiate what they might inline, so the large members of such a
// class are defined outside it.
#if defined(TRAINKERN_DETAIL_BUILDS_PRECOMPILED)
#define TRAINKERN_DETAIL_PRECOMPILED(...) template __VA_ARGS__
#elif defined(TRAINKERN_DETAIL_LINKS_PRECOMPILED)
#define TRAINKERN_DETAIL_PRECOMPILED(...) extern template __VA_ARGS__
#else
#define TRAINKERN_DETAIL_PRECOMPILED(...) static_assert(true)
#endif
