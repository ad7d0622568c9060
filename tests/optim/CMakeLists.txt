trainkern_add_test(optim_test adam_test.cpp clipping_test.cpp)
target_link_libraries(optim_test PRIVATE trainkern::checkpoint)
