trainkern_add_test(simd_test matmul_test.cpp primitives_test.cpp)
