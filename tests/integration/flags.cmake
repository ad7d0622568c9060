# One file makes and fills a model, and another, built for a wider CPU, trains and frees it; then the reverse.
# The linker keeps one copy of each inline function, so both orders are tried.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  foreach(side IN ITEMS narrow wide)
    add_library(mixed_${side} OBJECT mixed_flags_side.cpp)
    target_compile_definitions(mixed_${side} PRIVATE SIDE=${side})
  endforeach()
  target_compile_options(mixed_narrow PRIVATE -march=x86-64)
  target_compile_options(mixed_wide PRIVATE -march=native)
  add_library(mixed_main OBJECT mixed_flags.cpp)
  function(add_mixed_test first second)
    add_executable(mixed_${first}_first
      $<TARGET_OBJECTS:mixed_${first}> $<TARGET_OBJECTS:mixed_${second}> $<TARGET_OBJECTS:mixed_main>)
    add_run_test(MixedMarch.${first}_first mixed_${first}_first)
  endfunction()
  add_mixed_test(narrow wide)
  add_mixed_test(wide narrow)

  # GCC 12 warns falsely inside some AVX-512 intrinsics, which cmake/own-flags.cmake hides from the other programs.
  add_source_test(NoWarningUnderNativeFlags
    "#include <trainkern/rnn.hpp>\ntemplate class trainkern::RnnCell<double, trainkern::detail::LstmEquations>;\n")
  target_compile_options(NoWarningUnderNativeFlags PRIVATE
    -O2 -march=native $<$<CXX_COMPILER_ID:GNU>:-Werror=maybe-uninitialized>)
endif()

# The standard headers that the library includes.
file(GLOB_RECURSE sources ${PROJECT_SOURCE_DIR}/include/*.hpp)
set(includes "")
foreach(source IN LISTS sources)
  file(STRINGS ${source} lines REGEX "^#include <[a-z_]+>")
  list(APPEND includes ${lines})
endforeach()
list(REMOVE_DUPLICATES includes)
list(JOIN includes "\n" includes)
file(CONFIGURE OUTPUT generated/standard_headers.hpp CONTENT "@includes@\n" @ONLY)

foreach(stranger IN ITEMS Compiler Cpu)
  string(TOUPPER ${stranger} macro)
  add_executable(unknown_${stranger} unknown_platform.cpp)
  target_compile_definitions(unknown_${stranger} PRIVATE UNKNOWN_${macro})
  target_include_directories(unknown_${stranger} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
  add_run_test(Unknown${stranger}GetsThePortablePath unknown_${stranger})
endforeach()

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_SYSTEM_NAME STREQUAL "Linux" AND TARGET trainkern::checkpoint)
  # With -S, the object file holds assembly.
  add_library(hot_callers OBJECT hot_callers.cpp)
  target_link_libraries(hot_callers PRIVATE trainkern::checkpoint)
  target_compile_options(hot_callers PRIVATE -O2 -S)
  add_build_test(UsersCodeStaysHot.Builds hot_callers)
  add_test(NAME UsersCodeStaysHot.Checked COMMAND
    ${CMAKE_COMMAND} -DASSEMBLY=$<TARGET_OBJECTS:hot_callers> -P ${CMAKE_CURRENT_SOURCE_DIR}/hot_callers.cmake)
  set_tests_properties(UsersCodeStaysHot.Checked PROPERTIES FIXTURES_REQUIRED hot_callers)
endif()
