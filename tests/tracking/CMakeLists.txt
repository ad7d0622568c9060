trainkern_add_test(tracking_test container_test.cpp mutation_test.cpp tracker_test.cpp)
