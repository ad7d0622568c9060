find_package(GTest QUIET)
find_package(nlohmann_json 3 QUIET)
if(NOT TARGET GTest::gtest_main OR NOT TARGET nlohmann_json::nlohmann_json)
  message(STATUS "trainkern: no tests, since they need GoogleTest and nlohmann/json")
  return()
endif()
find_package(Threads REQUIRED)
include(GoogleTest)
set(CMAKE_OPTIMIZE_DEPENDENCIES ON)  # so that the libraries and the precompiled header are built side by side

add_library(test_support OBJECT support/allocations.cpp)
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC trainkern::trainkern GTest::gtest_main Threads::Threads)

# Clang's ThreadSanitizer brings an operator new, beside which that of allocations.cpp would not link. Clang leaves it
# out only when it links as for C.
add_library(own_new_under_tsan INTERFACE)
if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  target_link_options(own_new_under_tsan INTERFACE --driver-mode=gcc)
  target_link_libraries(own_new_under_tsan INTERFACE ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
endif()
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=thread")
  target_link_libraries(test_support INTERFACE own_new_under_tsan)
endif()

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

# What the tests need beyond trainkern::precompiled, compiled once for all the programs.
file(GLOB kernel_sources CONFIGURE_DEPENDS kernels/*.cpp)
add_library(test_kernels STATIC ${kernel_sources})
target_include_directories(test_kernels PUBLIC .)
target_link_libraries(test_kernels PUBLIC trainkern_kernels PRIVATE nlohmann_json::nlohmann_json)
set_target_properties(test_kernels PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
# Saving and loading need no full optimisation. Their one kernel is in crc.cpp, which the linker meets first.
set_source_files_properties(kernels/checkpoint.cpp PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS "${trainkern_quick_level}")
if(TRAINKERN_USE_PRECOMPILED)  # with its flags for MinGW and the sanitizers
  target_compile_options(test_kernels PRIVATE $<TARGET_PROPERTY:trainkern_precompiled,COMPILE_OPTIONS>)
endif()

# All that share the precompiled header must have the same flags. Some of them need OpenMP, so all get it.
add_library(test_flags INTERFACE)
target_link_libraries(test_flags INTERFACE
  test_kernels GTest::gtest nlohmann_json::nlohmann_json $<TARGET_NAME_IF_EXISTS:trainkern::openmp>)
target_compile_definitions(test_flags INTERFACE EIGEN_DONT_PARALLELIZE)
target_compile_options(test_flags INTERFACE ${trainkern_quick_level} $<$<PLATFORM_ID:Linux>:-pthread>)

# What nearly every test includes, parsed once. CMake precompiles a header only for a target that has a source.
add_library(test_header OBJECT support/reference_case.cpp)
set_source_files_properties(support/reference_case.cpp PROPERTIES
  COMPILE_DEFINITIONS KEPT_CASES="${CMAKE_CURRENT_SOURCE_DIR}/cases/data")
target_sources(test_support INTERFACE $<TARGET_OBJECTS:test_header>)
target_link_libraries(test_header PRIVATE test_flags)
target_precompile_headers(test_header PRIVATE support/shared_header.hpp)

# Of an inline function the linker keeps the first copy that it meets, which should be the optimised one.
if(trainkern_quick_level AND CMAKE_SYSTEM_NAME STREQUAL "Linux")
  target_link_options(test_flags INTERFACE
    LINKER:--whole-archive $<TARGET_FILE:trainkern_precompiled> $<TARGET_FILE:test_kernels> LINKER:--no-whole-archive)
  include(CheckLinkerFlag)
  check_linker_flag(CXX -fuse-ld=gold TRAINKERN_HAS_GOLD)
  target_link_options(test_flags INTERFACE $<$<BOOL:${TRAINKERN_HAS_GOLD}>:-fuse-ld=gold>)
endif()

# Gives a program the shared header and kernels. Its own code gets the quick level.
function(trainkern_build_like_a_test name)
  target_link_libraries(${name} PRIVATE test_flags)
  target_precompile_headers(${name} REUSE_FROM test_header)
endfunction()

add_custom_target(tests)

# trainkern_add_test_program(name sources...): the sources are compiled as one file. List the kernels that they call
# in kernels/, or those are tested without full optimisation.
function(trainkern_add_test_program name)
  add_executable(${name} ${ARGN})
  add_dependencies(tests ${name})
  target_link_libraries(${name} PRIVATE test_support)
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  trainkern_build_like_a_test(${name})
endfunction()

# The same for a program whose tests CTest runs one by one.
function(trainkern_add_test name)
  trainkern_add_test_program(${name} ${ARGN})
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES)
  # Tells platforms/matrix what to run under the emulators.
  file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/tests/programs/$<CONFIG>/${name} CONTENT "$<TARGET_FILE:${name}>\n")
endfunction()

trainkern_add_folders()
