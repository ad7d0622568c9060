# The extension module trainkern_torch._native. pip builds it, through ../pyproject.toml. It needs nothing of PyTorch.
cmake_minimum_required(VERSION 3.22...3.31)
project(trainkern_torch LANGUAGES CXX)

# A source distribution has its own copy of the library.
if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/trainkern)
  add_subdirectory(trainkern EXCLUDE_FROM_ALL)
else()
  add_subdirectory(../../.. trainkern EXCLUDE_FROM_ALL)
endif()

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS
  recurrent_float.cpp recurrent_double.cpp dropout.cpp lazy_adam.cpp call.cpp module.cpp)
target_link_libraries(_native PRIVATE trainkern::trainkern)

# The kernels are tuned at -O2, which also compiles sooner than the -O3 of a release.
string(REPLACE -O3 -O2 CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
# GCC's garbage collector finds little to free in these files, and takes long to look.
target_compile_options(_native PRIVATE $<$<CXX_COMPILER_ID:GNU>:--param=ggc-min-heapsize=1000000>)

install(TARGETS _native LIBRARY DESTINATION trainkern_torch)
