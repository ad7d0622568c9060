# Name a LibTorch, or the one inside a PyTorch, in CMAKE_PREFIX_PATH:
#
#   -DCMAKE_PREFIX_PATH=$(python -c 'import torch; print(torch.utils.cmake_prefix_path)')
#
# Only its libraries for the CPU are needed. find_package(Torch) would also set up CUDA, and fail without a matching one.
find_path(TORCH_INCLUDE_DIR ATen/ATen.h HINTS ${Torch_DIR}/.. PATH_SUFFIXES ../../include)
find_library(TORCH_CPU_LIBRARY torch_cpu HINTS ${TORCH_INCLUDE_DIR}/../lib)
find_library(TORCH_C10_LIBRARY c10 HINTS ${TORCH_INCLUDE_DIR}/../lib)
if(NOT TORCH_INCLUDE_DIR OR NOT TORCH_CPU_LIBRARY OR NOT TORCH_C10_LIBRARY)
  return()
endif()

add_executable(libtorch main.cpp)
target_include_directories(libtorch SYSTEM PRIVATE ${TORCH_INCLUDE_DIR} ${TORCH_INCLUDE_DIR}/torch/csrc/api/include)
# at::parallel_for is in a header, and has threads only under OpenMP.
target_link_libraries(libtorch PRIVATE
  trainkern::trainkern $<TARGET_NAME_IF_EXISTS:trainkern::openmp> ${TORCH_CPU_LIBRARY} ${TORCH_C10_LIBRARY})

if(TARGET benchmarks)
  add_dependencies(benchmarks libtorch)
endif()
add_test(NAME libtorch COMMAND libtorch)
