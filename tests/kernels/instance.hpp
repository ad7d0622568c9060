#pragma once

// Names an instance of a template that the library test_kernels holds. It is compiled once, with full optimisation, by
// the .cpp file beside its list. A test that includes the list does not compile it again.
#if defined(BUILDS_TEST_KERNELS)
#define TEST_KERNEL(...) template __VA_ARGS__
#else
#define TEST_KERNEL(...) extern template __VA_ARGS__
#endif
