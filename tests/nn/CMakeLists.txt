trainkern_add_test(nn_test activate_test.cpp binary_cross_entropy_test.cpp check_gradients_test.cpp conventions_test.cpp
  ctc_test.cpp dot_interaction_test.cpp head_test.cpp layers_test.cpp linear_cross_entropy_test.cpp mlp_test.cpp
  norm_test.cpp regression_test.cpp softmax_test.cpp top_k_test.cpp torch_test.cpp)
target_compile_definitions(nn_test PRIVATE NN_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
