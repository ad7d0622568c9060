add_executable(lstm_cell main.cpp)
target_link_libraries(lstm_cell PRIVATE trainkern::trainkern)

add_test(NAME lstm_cell COMMAND lstm_cell)
set_tests_properties(lstm_cell PROPERTIES PASS_REGULAR_EXPRESSION "update 1000: squared error 0\\.[0-4]")
