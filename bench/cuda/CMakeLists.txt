# These stay out of bench/bin, whose report is the CPU's. `cmake/quickstart gpu` runs them.
if(NOT TRAINKERN_BUILD_CUDA)
  return()
endif()

add_executable(cuda_bench cuda_bench.cu)
target_link_libraries(cuda_bench PRIVATE trainkern::cuda benchmark::benchmark_main)
add_dependencies(gpu_programs cuda_bench)

find_path(CUDNN_INCLUDE_DIR cudnn.h HINTS ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
find_library(CUDNN_LIBRARY cudnn HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES})
if(CUDNN_INCLUDE_DIR AND CUDNN_LIBRARY)
  target_include_directories(cuda_bench SYSTEM PRIVATE ${CUDNN_INCLUDE_DIR})
  target_link_libraries(cuda_bench PRIVATE ${CUDNN_LIBRARY})
  target_compile_definitions(cuda_bench PRIVATE HAS_CUDNN)
else()
  message(WARNING "trainkern: the benchmark of the LSTM is left out, since cuDNN was not found")
endif()
