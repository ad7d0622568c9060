find_package(benchmark QUIET)
if(NOT TARGET benchmark::benchmark_main)
  message(STATUS "trainkern: no benchmarks, since they need Google Benchmark")
  return()
endif()

add_custom_target(benchmarks)

# trainkern_add_benchmark(name sources...): the report runs whatever it finds in bench/bin.
function(trainkern_add_benchmark name)
  add_executable(${name} ${ARGN})
  add_dependencies(benchmarks ${name})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/bench)
  target_link_libraries(${name} PRIVATE trainkern::trainkern benchmark::benchmark_main)
  # Eigen's assertions would slow the plain code that the kernels are compared with.
  target_compile_definitions(${name} PRIVATE NDEBUG)
  set_target_properties(${name} PROPERTIES
    UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench/bin)
endfunction()

trainkern_add_folders()
