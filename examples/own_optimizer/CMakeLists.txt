add_executable(own_optimizer main.cpp)
target_link_libraries(own_optimizer PRIVATE trainkern::trainkern)

add_test(NAME Examples.own_optimizer COMMAND own_optimizer)
set_tests_properties(Examples.own_optimizer PROPERTIES PASS_REGULAR_EXPRESSION "step 300: loss 0.000")
if(TARGET tests)
  add_dependencies(tests own_optimizer)
endif()
