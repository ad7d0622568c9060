# For quickstart: writes the file `missing`, with a line NAME:DEBIAN_PACKAGE for each library that GOAL lacks.
cmake_minimum_required(VERSION 3.22...3.31)
project(probe LANGUAGES CXX)

file(WRITE ${PROJECT_BINARY_DIR}/missing "")

function(want package line)
  find_package(${package} QUIET ${ARGN})
  if(NOT ${package}_FOUND)
    file(APPEND ${PROJECT_BINARY_DIR}/missing "${line}\n")
  endif()
endfunction()

want(Eigen3 "Eigen:libeigen3-dev" NO_MODULE)
want(nlohmann_json "nlohmann/json:nlohmann-json3-dev")
want(CLI11 "CLI11:libcli11-dev")
want(OpenMP "OpenMP:libomp-dev")
if(GOAL STREQUAL "test")
  want(GTest "GoogleTest:libgtest-dev")
elseif(GOAL STREQUAL "bench")
  want(benchmark "Google Benchmark:libbenchmark-dev")
endif()
