set(examples ${PROJECT_SOURCE_DIR}/examples)
trainkern_add_test(examples_test ratings_reader_test.cpp
  ${examples}/recommender/layout.cpp ${examples}/recommender/reader.cpp ${examples}/recommender/table.cpp)
target_include_directories(examples_test PRIVATE ${examples})
