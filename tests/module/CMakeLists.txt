trainkern_add_test(module_test limits_test.cpp module_test.cpp parameter_test.cpp)
target_compile_options(module_test PRIVATE ${trainkern_quick_level})
