trainkern_add_test(tracking_test container_test.cpp mutation_test.cpp tracker_test.cpp)
target_compile_options(tracking_test PRIVATE ${trainkern_quick_level})
