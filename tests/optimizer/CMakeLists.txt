trainkern_add_test(optimizer_test adam_test.cpp clipping_test.cpp embedding_test.cpp)
target_link_libraries(optimizer_test PRIVATE trainkern::checkpoint)
