if(NOT TARGET example_flags OR NOT TARGET trainkern::checkpoint)
  return()
endif()

find_package(Iconv REQUIRED)
add_library(click_data STATIC reader.cpp)
target_link_libraries(click_data PUBLIC example_common Iconv::Iconv)

add_executable(click_model main.cpp)
target_link_libraries(click_model PRIVATE example_trainer click_data)
