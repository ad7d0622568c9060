if(NOT TARGET example_flags OR NOT TARGET trainkern::mpi)
  return()
endif()

add_executable(sharded_recommender main.cpp)
target_link_libraries(sharded_recommender PRIVATE example_trainer recommender_data trainkern::mpi)
