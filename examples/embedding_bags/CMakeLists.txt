add_executable(embedding_bags main.cpp)
target_link_libraries(embedding_bags PRIVATE trainkern::trainkern)

add_test(NAME Examples.embedding_bags COMMAND embedding_bags)
set_tests_properties(Examples.embedding_bags PROPERTIES
  PASS_REGULAR_EXPRESSION "step 200: loss 0.000.*1000000 rows, 5 of them touched")
if(TARGET tests)
  add_dependencies(tests embedding_bags)
endif()
