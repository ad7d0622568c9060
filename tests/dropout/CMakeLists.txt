trainkern_add_test(dropout_test bias_dropout_add_test.cpp mask_test.cpp reference_test.cpp)
target_compile_options(dropout_test PRIVATE ${trainkern_quick_level})
