trainkern_add_test(layers_test bf16_test.cpp composite_test.cpp embedding_test.cpp failure_test.cpp misuse_test.cpp
  porting_test.cpp recurrent_test.cpp state_test.cpp torch_test.cpp)
target_link_libraries(layers_test PRIVATE trainkern::checkpoint)
target_compile_options(layers_test PRIVATE ${trainkern_quick_level})
