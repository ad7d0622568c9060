trainkern_add_test(rnn_test
  bad_input_test.cpp bf16_test.cpp cells_test.cpp conventions_test.cpp definition_test.cpp functions_test.cpp mask_cache_test.cpp
  padding_test.cpp program_test.cpp property_test.cpp reference_test.cpp skipping_test.cpp small_cell_test.cpp usage_test.cpp)
