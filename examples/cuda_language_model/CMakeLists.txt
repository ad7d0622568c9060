if(NOT TARGET example_flags OR NOT TARGET trainkern::cuda OR NOT CMAKE_CUDA_COMPILER_LOADED)
  return()
endif()

add_executable(cuda_language_model main.cu)
target_link_libraries(cuda_language_model PRIVATE example_trainer trainkern::cuda)

cmake_path(GET CMAKE_CURRENT_SOURCE_DIR PARENT_PATH examples)
target_compile_definitions(cuda_language_model PRIVATE EXAMPLES_FOLDER="${examples}")
