trainkern_add_test(tracking_test
  container_test.cpp module_test.cpp mutation_test.cpp parameter_test.cpp tracker_test.cpp)
