trainkern_add_test(layers_test bf16_test.cpp composite_test.cpp embedding_test.cpp failure_test.cpp misuse_test.cpp
  porting_test.cpp recurrent_test.cpp state_test.cpp torch_test.cpp traced_test.cpp)
