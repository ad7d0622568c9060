trainkern_add_test(optimizer_tests adam_test.cpp clipping_test.cpp embedding_test.cpp)
target_link_libraries(optimizer_tests PRIVATE trainkern::checkpoint)
