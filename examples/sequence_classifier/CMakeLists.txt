if(NOT TARGET example_flags)
  return()
endif()

add_executable(sequence_classifier main.cpp)
target_link_libraries(sequence_classifier PRIVATE example_flags)
