if(NOT TARGET example_flags)
  return()
endif()

add_executable(language_model main.cpp)
target_link_libraries(language_model PRIVATE example_trainer)

# Where it finds its default text, whatever the working directory.
cmake_path(GET CMAKE_CURRENT_SOURCE_DIR PARENT_PATH examples)
target_compile_definitions(language_model PRIVATE EXAMPLES_FOLDER="${examples}")
