# This folder is also a project of its own, which uses an installed trainkern:
#
#   cmake -S examples -B build/examples -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build/examples
cmake_minimum_required(VERSION 3.22...3.31)

if(NOT TARGET trainkern::trainkern)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kernels need optimisation")
  project(trainkern_examples LANGUAGES CXX)
  # The GPU's example is built with -DCMAKE_CUDA_COMPILER=nvcc.
  if(CMAKE_CUDA_COMPILER)
    enable_language(CUDA)
  endif()
  find_package(trainkern 2 REQUIRED)
  enable_testing()
endif()

# An example that lacks a component leaves itself out.
file(GLOB examples CONFIGURE_DEPENDS */CMakeLists.txt)
list(TRANSFORM examples REPLACE "/CMakeLists.txt$" "")
# The others ask for its targets, so it goes first.
list(PREPEND examples ${CMAKE_CURRENT_SOURCE_DIR}/common)
list(REMOVE_DUPLICATES examples)
foreach(example IN LISTS examples)
  add_subdirectory(${example})

  # Within trainkern's own build the examples share one copy of the kernels.
  cmake_path(GET example FILENAME name)
  if(NOT TARGET trainkern_kernels OR NOT TARGET ${name})
    continue()
  endif()
  # Those that compile kernels of their own are always fully optimised.
  if(TRAINKERN_QUICK_EXAMPLES AND TARGET test_kernels AND NOT name MATCHES "cuda|embedding_bags")
    trainkern_build_like_a_test(${name})
  elseif(NOT name STREQUAL "language_model")  # the demo is built sooner on its own
    target_link_libraries(${name} PRIVATE trainkern_kernels)
  endif()
endforeach()
