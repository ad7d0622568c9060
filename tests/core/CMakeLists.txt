trainkern_add_test(core_test context_test.cpp dlpack_test.cpp footprint_test.cpp mdspan_test.cpp
  seed_generator_test.cpp thread_pool_test.cpp views_test.cpp)

# Where the standard library has no mdspan, that of the CUDA toolkit stands in for it.
find_program(NVCC nvcc)
cmake_path(GET NVCC PARENT_PATH toolkit_programs)
find_path(CCCL_INCLUDE_DIR cuda/std/mdspan HINTS ${toolkit_programs}/../include PATH_SUFFIXES cccl)
if(CCCL_INCLUDE_DIR AND NOT CMAKE_CROSSCOMPILING)
  target_include_directories(core_test SYSTEM PRIVATE ${CCCL_INCLUDE_DIR})
endif()
