trainkern_add_benchmark(sparse_bench bags_bench.cpp hash_embedding_bench.cpp lazy_adam_bench.cpp lookup_bench.cpp
  stream_bench.cpp)
