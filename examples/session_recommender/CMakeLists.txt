if(NOT TARGET example_flags)
  return()
endif()

add_executable(session_recommender main.cpp)
target_link_libraries(session_recommender PRIVATE example_trainer recommender_data)
