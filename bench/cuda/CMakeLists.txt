# These stay out of bench/bin, whose report is the CPU's. cmake/run-on-gpu runs them.
if(NOT TRAINKERN_BUILD_CUDA)
  return()
endif()

add_executable(cuda_bench cuda_bench.cu)
target_link_libraries(cuda_bench PRIVATE trainkern::cuda benchmark::benchmark_main)
trainkern_add_gpu_program(cuda_bench benchmark::benchmark benchmark::benchmark_main)

# It is a program of its own, so that the other starts on a machine without cuDNN.
find_path(CUDNN_INCLUDE_DIR cudnn.h HINTS ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
find_library(CUDNN_LIBRARY cudnn HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES})
if(CUDNN_INCLUDE_DIR AND CUDNN_LIBRARY)
  add_executable(cudnn_bench cudnn_bench.cu)
  target_include_directories(cudnn_bench SYSTEM PRIVATE ${CUDNN_INCLUDE_DIR})
  target_link_libraries(cudnn_bench PRIVATE trainkern::cuda benchmark::benchmark_main ${CUDNN_LIBRARY})
  trainkern_add_gpu_program(cudnn_bench)
else()
  message(WARNING "trainkern: the comparison of the LSTM with cuDNN is left out, since cuDNN was not found")
endif()
