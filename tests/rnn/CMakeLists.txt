trainkern_add_test(rnn_test
  bad_input_test.cpp bf16_test.cpp mask_cache_test.cpp padding_test.cpp property_test.cpp reference_test.cpp
  skipping_test.cpp small_cell_test.cpp usage_test.cpp)

# This is the one program that a sanitizer runs so long at -O0 that optimising repays its compile time.
if(CMAKE_CXX_FLAGS MATCHES "-O0 .*-fsanitize=")
  target_compile_options(rnn_test PRIVATE -O1)
endif()
