if(NOT TARGET trainkern::checkpoint)
  return()
endif()

trainkern_add_benchmark(checkpoint_bench checkpoint_bench.cpp incremental_bench.cpp)
target_link_libraries(checkpoint_bench PRIVATE trainkern::checkpoint)
