find_package(CLI11 2 QUIET)
if(NOT TRAINKERN_BUILD_EXAMPLES OR NOT CLI11_FOUND)
  return()
endif()

trainkern_add_test(examples_test ratings_reader_test.cpp rating_times_test.cpp)
target_link_libraries(examples_test PRIVATE recommender_data)
set(examples custom_cell language_model recommender sequence_classifier session_recommender)
if(TARGET trainkern::checkpoint)
  target_sources(examples_test PRIVATE click_log_test.cpp)
  target_link_libraries(examples_test PRIVATE click_data)
  list(APPEND examples click_model)
endif()

set(slow OFF)
if(CMAKE_CXX_FLAGS MATCHES "-O0|-fsanitize" OR CMAKE_BUILD_TYPE STREQUAL "Debug" OR CMAKE_CROSSCOMPILING)
  set(slow ON)
endif()

foreach(example IN LISTS examples)
  add_dependencies(tests ${example})
  add_test(NAME Examples.${example}
    COMMAND ${CMAKE_COMMAND} "-DPROGRAM=${CMAKE_CROSSCOMPILING_EMULATOR};$<TARGET_FILE:${example}>"
      -DNAME=${example} -DSLOW=${slow}
      -P ${CMAKE_CURRENT_SOURCE_DIR}/${example}.cmake)
endforeach()
