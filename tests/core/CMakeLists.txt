trainkern_add_test(core_test context_test.cpp footprint_test.cpp seed_generator_test.cpp views_test.cpp)
if(TARGET trainkern::openmp)
  target_link_libraries(core_test PRIVATE trainkern::openmp)
endif()
