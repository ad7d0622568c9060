# What the examples share. Threads and checkpoints are built in where their dependencies were found.
add_library(example_common INTERFACE)
target_include_directories(example_common INTERFACE ..)
target_link_libraries(example_common INTERFACE trainkern::trainkern)

add_library(example_trainer INTERFACE)
target_link_libraries(example_trainer INTERFACE example_common $<TARGET_NAME_IF_EXISTS:trainkern::openmp>)
if(TARGET trainkern::checkpoint)
  target_link_libraries(example_trainer INTERFACE trainkern::checkpoint)
  target_compile_definitions(example_trainer INTERFACE EXAMPLE_HAS_CHECKPOINTS)
endif()
