# cmake -DBUILD=folder -DCONFIG=name -P mistyped.cmake: mistyped.cpp must give the errors that it lists, and no other.
cmake_minimum_required(VERSION 3.22...3.31)

execute_process(COMMAND ${CMAKE_COMMAND} --build ${BUILD} --config "${CONFIG}" --target mistyped
  OUTPUT_VARIABLE output ERROR_VARIABLE output)
string(REGEX REPLACE "[][;]" " " output "${output}")
string(REGEX MATCHALL "error: [^\n]*" errors "${output}")
file(STRINGS ${CMAKE_CURRENT_LIST_DIR}/mistyped.cpp expected REGEX "// error: ")
list(TRANSFORM expected REPLACE ".*// error: " "")

list(LENGTH errors error_count)
list(LENGTH expected expected_count)
if(NOT error_count EQUAL expected_count)
  message(FATAL_ERROR "${error_count} errors, not ${expected_count}:\n${output}")
endif()
foreach(pattern IN LISTS expected)
  set(matches ${errors})
  list(FILTER matches INCLUDE REGEX "${pattern}")
  if(NOT matches)
    message(FATAL_ERROR "no error matches ${pattern}:\n${output}")
  endif()
endforeach()
