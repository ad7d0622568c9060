if(NOT TARGET trainkern::mpi)
  return()
endif()

# It runs under mpirun, so it stays out of bench/bin, whose programs the report starts itself.
add_executable(mpi_bench sharded_embedding_bench.cpp)
add_dependencies(benchmarks mpi_bench)
target_include_directories(mpi_bench PRIVATE ${PROJECT_SOURCE_DIR}/bench)
target_link_libraries(mpi_bench PRIVATE trainkern::mpi)
