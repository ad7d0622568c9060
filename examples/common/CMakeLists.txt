# What the examples share. Checkpoints are built in where their dependency was found.
add_library(example_common INTERFACE)
target_include_directories(example_common INTERFACE ..)
target_link_libraries(example_common INTERFACE trainkern::trainkern)

find_package(CLI11 2 QUIET)
if(NOT TARGET CLI11::CLI11)
  message(STATUS "trainkern: no example trainers, since their flags need CLI11 (libcli11-dev on Debian and Ubuntu)")
  return()
endif()

add_library(example_flags STATIC flags.cpp)
target_link_libraries(example_flags PUBLIC example_common PRIVATE CLI11::CLI11)
target_compile_options(example_flags PRIVATE ${trainkern_quick_level})

add_library(example_trainer INTERFACE)
target_link_libraries(example_trainer INTERFACE example_flags)
if(TARGET trainkern::checkpoint)
  target_link_libraries(example_trainer INTERFACE trainkern::checkpoint)
  target_compile_definitions(example_trainer INTERFACE EXAMPLE_HAS_CHECKPOINTS)
endif()
