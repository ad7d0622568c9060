trainkern_add_benchmark(nn_bench
  click_bench.cpp dense_bench.cpp losses_bench.cpp norm_bench.cpp sessions_bench.cpp word_model_bench.cpp)
target_include_directories(nn_bench PRIVATE ${PROJECT_SOURCE_DIR}/examples)
