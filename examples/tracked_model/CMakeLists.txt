add_executable(tracked_model main.cpp)
target_link_libraries(tracked_model PRIVATE trainkern::trainkern)

add_test(NAME tracked_model COMMAND tracked_model)
set_tests_properties(tracked_model PROPERTIES
  PASS_REGULAR_EXPRESSION "69,460 values, 5,460 trainable.*refused: .*the model is in training")
