find_package(GTest QUIET)
find_package(nlohmann_json 3 QUIET)
if(NOT TARGET GTest::gtest_main OR NOT TARGET nlohmann_json::nlohmann_json)
  message(STATUS "trainkern: no tests, since they need GoogleTest and nlohmann/json")
  return()
endif()
find_package(Threads REQUIRED)
include(GoogleTest)

add_library(test_support OBJECT support/allocations.cpp support/reference_case.cpp)
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support
  PUBLIC trainkern::trainkern GTest::gtest_main Threads::Threads
  PRIVATE nlohmann_json::nlohmann_json)
set_source_files_properties(support/reference_case.cpp PROPERTIES
  COMPILE_DEFINITIONS KEPT_CASES="${CMAKE_CURRENT_SOURCE_DIR}/cases/data")

# The tests of masks ask for it with __has_include.
find_path(RANDOM123_INCLUDE_DIR Random123/philox.h)
if(RANDOM123_INCLUDE_DIR)
  target_include_directories(test_support SYSTEM INTERFACE ${RANDOM123_INCLUDE_DIR})
endif()

# The tests that make the disk fail are left out where the linker cannot wrap calls.
add_library(test_disk_faults INTERFACE)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  add_library(test_disk_wrappers STATIC support/disk_faults.cpp)
  target_include_directories(test_disk_wrappers PRIVATE .)
  target_link_libraries(test_disk_faults INTERFACE test_disk_wrappers)
  target_link_options(test_disk_faults INTERFACE LINKER:--wrap=pwrite,--wrap=fsync,--wrap=renameat)
  target_compile_definitions(test_disk_faults INTERFACE HAS_DISK_FAULTS)
endif()

# The kernels that the tests need beyond trainkern::precompiled, each compiled once for all the programs.
file(GLOB kernel_sources CONFIGURE_DEPENDS kernels/*.cpp)
add_library(test_kernels STATIC ${kernel_sources})
target_include_directories(test_kernels PRIVATE .)
target_link_libraries(test_kernels PUBLIC trainkern_kernels)

# What nearly every test includes, parsed once.
add_library(test_header OBJECT support/shared_header.cpp)
target_link_libraries(test_header PRIVATE test_support test_kernels $<TARGET_NAME_IF_EXISTS:trainkern::checkpoint>)
target_compile_options(test_header PRIVATE ${trainkern_quick_level})
target_precompile_headers(test_header PRIVATE support/shared_header.hpp)

add_custom_target(tests)

# trainkern_add_test_program(name [OWN_HEADERS] sources...): the sources are compiled as one file, and without
# optimisation, since their kernels come from test_kernels. OWN_HEADERS is for a program whose flags or macros would
# change the shared header.
function(trainkern_add_test_program name)
  cmake_parse_arguments(PARSE_ARGV 1 program OWN_HEADERS "" "")
  add_executable(${name} ${program_UNPARSED_ARGUMENTS})
  add_dependencies(tests ${name})
  target_link_libraries(${name} PRIVATE test_support test_kernels)
  target_compile_options(${name} PRIVATE ${trainkern_quick_level})
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  if(NOT program_OWN_HEADERS)
    target_link_libraries(${name} PRIVATE $<TARGET_NAME_IF_EXISTS:trainkern::checkpoint>)
    target_precompile_headers(${name} REUSE_FROM test_header)
  endif()
endfunction()

# The same for a program whose tests CTest runs one by one.
function(trainkern_add_test name)
  trainkern_add_test_program(${name} ${ARGN})
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES)
  # Tells platforms/matrix what to run under the emulators.
  file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/tests/programs/$<CONFIG>/${name} CONTENT "$<TARGET_FILE:${name}>\n")
endfunction()

trainkern_add_folders()
