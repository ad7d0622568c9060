if(NOT TARGET example_flags)
  return()
endif()

find_package(Iconv REQUIRED)
add_library(recommender_data STATIC reader.cpp)
target_link_libraries(recommender_data PUBLIC example_common PRIVATE Iconv::Iconv)
if(TRAINKERN_QUICK_EXAMPLES)
  target_compile_options(recommender_data PRIVATE ${trainkern_quick_level})
endif()

add_executable(recommender main.cpp)
target_link_libraries(recommender PRIVATE example_trainer recommender_data)
