cmake_minimum_required(VERSION 3.22...3.31)
project(consumer LANGUAGES CXX CUDA)

find_package(trainkern 2 REQUIRED COMPONENTS cuda)
add_executable(trainer main.cu)
target_link_libraries(trainer PRIVATE trainkern::cuda)
