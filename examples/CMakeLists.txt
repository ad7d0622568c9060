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

if(TRAINKERN_QUICK_EXAMPLES)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${trainkern_quick_level}>")
endif()

# An example that lacks a component leaves itself out.
file(GLOB examples CONFIGURE_DEPENDS */CMakeLists.txt)
list(TRANSFORM examples REPLACE "/CMakeLists.txt$" "")
foreach(example IN LISTS examples)
  add_subdirectory(${example})

  # Within trainkern's own build the examples share one copy of the kernels. The demo is built sooner on its own.
  cmake_path(GET example FILENAME name)
  if(TARGET trainkern_kernels AND TARGET ${name} AND (TRAINKERN_QUICK_EXAMPLES OR NOT name STREQUAL "language_model"))
    target_link_libraries(${name} PRIVATE trainkern_kernels)
  endif()
endforeach()
