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
list(FILTER errors EXCLUDE REGEX "cannot view what it is given")
if(errors)
  message(FATAL_ERROR "an error does not say what is wrong:\n${output}")
endif()

# Compilers print the two types of an instantiation on one line, in either order.
string(REGEX MATCHALL "[^\n]*view_of[^\n]*" instantiations "${output}")
foreach(types IN LISTS expected)
  string(REPLACE " from " ";" patterns "${types}")
  set(matches ${instantiations})
  foreach(pattern IN LISTS patterns)
    list(FILTER matches INCLUDE REGEX "${pattern}")
  endforeach()
  if(NOT matches)
    message(FATAL_ERROR "no error is about ${types}:\n${output}")
  endif()
endforeach()
