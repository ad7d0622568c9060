trainkern_add_test(sparse_test
  admission_test.cpp bags_layer_test.cpp conventions_test.cpp embedding_bags_test.cpp eviction_test.cpp failure_test.cpp
  finite_test.cpp hash_embedding_test.cpp
  lazy_adam_test.cpp long_sums_test.cpp lookup_test.cpp merge_test.cpp peers_test.cpp rounding_test.cpp rules_test.cpp
  sparse_gradient_test.cpp)
target_compile_definitions(sparse_test PRIVATE SPARSE_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
