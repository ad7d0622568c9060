trainkern_add_test(rnn_test
  bad_input_test.cpp mask_cache_test.cpp padding_test.cpp property_test.cpp reference_test.cpp usage_test.cpp)
