trainkern_add_test(sparse_test
  failure_test.cpp finite_test.cpp hash_embedding_test.cpp lazy_adam_test.cpp lookup_test.cpp rounding_test.cpp
  sparse_gradient_test.cpp)
