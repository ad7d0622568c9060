if(NOT TARGET example_flags)
  return()
endif()

add_executable(custom_cell main.cpp)
target_link_libraries(custom_cell PRIVATE example_flags)
