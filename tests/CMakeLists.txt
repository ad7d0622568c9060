find_package(GTest REQUIRED)
find_package(Threads REQUIRED)
find_package(nlohmann_json REQUIRED)
include(GoogleTest)

add_library(test_support OBJECT support/allocations.cpp support/reference_case.cpp)
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support
  PUBLIC trainkern::trainkern GTest::gtest_main Threads::Threads
  PRIVATE nlohmann_json::nlohmann_json)
set_source_files_properties(support/reference_case.cpp PROPERTIES
  COMPILE_DEFINITIONS DEFAULT_CASES="${PROJECT_SOURCE_DIR}/../shared/cases/data")

# trainkern_add_test(name sources...): the sources are compiled as one file, so that each kernel is compiled once.
function(trainkern_add_test name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE test_support)
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
endfunction()

file(GLOB modules CONFIGURE_DEPENDS */CMakeLists.txt)
list(TRANSFORM modules REPLACE "/CMakeLists.txt$" "")
foreach(module IN LISTS modules)
  add_subdirectory(${module})
endforeach()
