cmake_minimum_required(VERSION 3.22...3.31)

file(STRINGS include/trainkern/version.hpp version REGEX "^#define TRAINKERN_VERSION_")
list(TRANSFORM version REPLACE ".* " "")
list(JOIN version . version)
project(trainkern VERSION ${version} DESCRIPTION "Training kernels for the CPU and the GPU" LANGUAGES CXX)

option(TRAINKERN_BUILD_TESTS "Define the tests" ${PROJECT_IS_TOP_LEVEL})
option(TRAINKERN_BUILD_BENCHMARKS "Define the benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(TRAINKERN_BUILD_EXAMPLES "Define the examples" ${PROJECT_IS_TOP_LEVEL})
option(TRAINKERN_INSTALL "Define the install rules" ${PROJECT_IS_TOP_LEVEL})
option(TRAINKERN_USE_PRECOMPILED "Link the tests and examples to trainkern::precompiled" ON)
option(TRAINKERN_QUICK_EXAMPLES "Build the examples like the tests, to test them sooner" OFF)
option(TRAINKERN_BUILD_CUDA "Define the tests, benchmarks and example that need nvcc" OFF)
option(TRAINKERN_BENCH_ONEDNN "Define the benchmark of oneDNN 3" OFF)
option(TRAINKERN_WERROR "Treat warnings in the tests, benchmarks and examples as errors" OFF)

include(cmake/trainkern-dependencies.cmake)
trainkern_find_eigen(eigen_problem)
if(eigen_problem)
  message(FATAL_ERROR "${eigen_problem}")
endif()

add_library(trainkern INTERFACE)
add_library(trainkern::trainkern ALIAS trainkern)
target_include_directories(trainkern INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(trainkern INTERFACE cxx_std_20)
target_link_libraries(trainkern INTERFACE Eigen3::Eigen)
trainkern_link_threads(trainkern)

if(TRAINKERN_BUILD_CUDA)
  set(CMAKE_CUDA_ARCHITECTURES "80-real;90" CACHE STRING "The GPUs to compile for")
  enable_language(CUDA)
  include(cmake/gpu-programs.cmake)
endif()

foreach(component IN ITEMS openmp checkpoint mpi)
  trainkern_find_component(${component} GLOBAL)
endforeach()
if(CMAKE_CUDA_COMPILER_LOADED)
  trainkern_find_component(cuda GLOBAL)
endif()

if(TRAINKERN_INSTALL)
  include(cmake/install.cmake)
endif()

# From here on, the flags reach this project's own programs alone.
include(cmake/own-flags.cmake)
include(cmake/folders.cmake)
trainkern_define_precompiled()
# Under a sanitizer the kernels run so long at -O0 that optimising them repays its compile time.
if(PROJECT_IS_TOP_LEVEL AND CMAKE_CXX_FLAGS MATCHES "-O0 .*-fsanitize=")
  target_compile_options(trainkern_precompiled PRIVATE -O1)
endif()

# What the tests and examples link for their kernels. The benchmarks and most integration tests are header-only.
add_library(trainkern_kernels INTERFACE)
target_link_libraries(trainkern_kernels INTERFACE
  $<IF:$<BOOL:${TRAINKERN_USE_PRECOMPILED}>,trainkern::precompiled,trainkern::trainkern>)

if(PROJECT_IS_TOP_LEVEL OR TRAINKERN_BUILD_TESTS)
  enable_testing()
endif()
if(TRAINKERN_BUILD_TESTS)
  add_subdirectory(tests)
endif()
if(TRAINKERN_BUILD_BENCHMARKS)
  add_subdirectory(bench)
endif()
if(TRAINKERN_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
