cmake_minimum_required(VERSION 3.22...3.31)
set(CMAKE_CUDA_ARCHITECTURES 80 CACHE STRING "The GPUs to compile for")
project(consumer LANGUAGES CXX CUDA)

find_package(trainkern 2 REQUIRED COMPONENTS cuda openmp)
add_executable(trainer main.cu)
target_link_libraries(trainer PRIVATE trainkern::cuda trainkern::openmp)
