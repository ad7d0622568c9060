trainkern_add_test(matmul_test matmul_test.cpp bf16_test.cpp)
