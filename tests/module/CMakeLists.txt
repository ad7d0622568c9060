trainkern_add_test(module_test limits_test.cpp module_test.cpp parameter_test.cpp)
