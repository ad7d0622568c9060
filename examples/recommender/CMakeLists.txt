add_library(recommender_data STATIC layout.cpp reader.cpp table.cpp)
target_link_libraries(recommender_data PUBLIC example_common)
set_target_properties(recommender_data PROPERTIES UNITY_BUILD ON)

add_executable(recommender main.cpp)
target_link_libraries(recommender PRIVATE example_trainer recommender_data)
