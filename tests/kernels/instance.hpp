#pragma once

// Names an instance of a template that the library test_kernels holds. It is compiled once, by the .cpp file beside its
// list. A test that includes the list does not compile it again, unless the build is header-only.
#if !defined(TRAINKERN_DETAIL_LINKS_PRECOMPILED)
#define TEST_KERNEL(...) static_assert(true)
#elif defined(BUILDS_TEST_KERNELS)
#define TEST_KERNEL(...) template __VA_ARGS__
#else
#define TEST_KERNEL(...) extern template __VA_ARGS__
#endif
