add_executable(residual_dropout main.cpp)
target_link_libraries(residual_dropout PRIVATE trainkern::trainkern)

add_test(NAME residual_dropout COMMAND residual_dropout)
set_tests_properties(residual_dropout PROPERTIES PASS_REGULAR_EXPRESSION "alone matches")
