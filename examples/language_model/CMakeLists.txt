add_executable(language_model main.cpp)
target_link_libraries(language_model PRIVATE example_trainer)

# Where it finds its default text, whatever the working directory.
cmake_path(SET root NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../..)
target_compile_definitions(language_model PRIVATE PROJECT_ROOT="${root}")
