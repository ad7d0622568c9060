trainkern_add_test(matmul_test matmul_test.cpp sparse_product_test.cpp bf16_test.cpp)
