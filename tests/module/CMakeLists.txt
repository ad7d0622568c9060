trainkern_add_test(module_test module_test.cpp parameter_test.cpp)
