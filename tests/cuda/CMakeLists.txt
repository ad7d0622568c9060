# The same tests run on the test bed, as C++, and on a device, as CUDA.
set(sources core_test.cpp dropout_test.cpp embedding_bags_test.cpp graph_test.cpp lookup_test.cpp matmul_test.cpp
  nn_test.cpp optimizer_test.cpp rnn_test.cpp)

# add_example_test(name program): the example on the GPU against the one on the CPU.
function(add_example_test name program)
  add_test(NAME ${name}
    COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/language-model $<TARGET_FILE:${program}> $<TARGET_FILE:language_model>)
endfunction()

find_package(CLI11 2 QUIET)
set(has_example OFF)
if(TRAINKERN_BUILD_EXAMPLES AND CLI11_FOUND)
  set(has_example ON)
endif()

if(NOT CMAKE_CROSSCOMPILING)
  find_package(Boost QUIET CONFIG COMPONENTS context)
endif()
if(TARGET Boost::context)
  add_library(cuda_bed STATIC bed/libraries.cpp bed/runtime.cpp bed/threads.cpp)
  target_include_directories(cuda_bed PUBLIC bed/include)
  target_link_libraries(cuda_bed PUBLIC Eigen3::Eigen PRIVATE Boost::context)
  target_compile_options(cuda_bed PRIVATE -O2)
  target_compile_definitions(cuda_bed INTERFACE ON_TEST_BED)
  # Older Boosts use std::result_of, which libc++ hides from C++20 on.
  target_compile_definitions(cuda_bed PRIVATE _LIBCPP_ENABLE_CXX20_REMOVED_TYPE_TRAITS)

  trainkern_add_test(cuda_bed_test bed_test.cpp release_test.cpp ${sources})
  target_link_libraries(cuda_bed_test PRIVATE cuda_bed)

  if(has_example)
    add_executable(cuda_bed_language_model language_model.cpp)
    target_include_directories(cuda_bed_language_model PRIVATE ${PROJECT_SOURCE_DIR}/examples)
    target_compile_definitions(cuda_bed_language_model PRIVATE EXAMPLES_FOLDER="${PROJECT_SOURCE_DIR}/examples")
    target_link_libraries(cuda_bed_language_model PRIVATE cuda_bed example_trainer)
    trainkern_build_like_a_test(cuda_bed_language_model)
    add_dependencies(tests cuda_bed_language_model)
    add_example_test(Examples.cuda_language_model.OnTheTestBed cuda_bed_language_model)
  endif()
else()
  message(STATUS "trainkern: the GPU's kernels are not tested on the host, which needs Boost.Context")
endif()

if(TRAINKERN_BUILD_CUDA)
  list(TRANSFORM sources REPLACE "(.+)" "#include \"cuda/\\1\"\n")
  list(JOIN sources "" includes)
  file(CONFIGURE OUTPUT generated/cuda_test.cu CONTENT "@includes@" @ONLY)
  add_executable(cuda_test ${CMAKE_CURRENT_BINARY_DIR}/generated/cuda_test.cu)
  target_link_libraries(cuda_test PRIVATE test_support test_kernels trainkern::cuda)
  trainkern_add_gpu_program(cuda_test)
  gtest_discover_tests(cuda_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES PROPERTIES LABELS gpu)

  if(has_example)
    trainkern_add_gpu_program(cuda_language_model)
    trainkern_add_gpu_program(language_model)
    add_example_test(Examples.cuda_language_model cuda_language_model)
    set_tests_properties(Examples.cuda_language_model PROPERTIES LABELS gpu SKIP_REGULAR_EXPRESSION "there is no GPU")
  endif()
endif()
