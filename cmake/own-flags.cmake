# The flags of the tests, benchmarks and examples.

if(NOT DEFINED CMAKE_CXX_STANDARD)
  set(CMAKE_CXX_STANDARD 20)
endif()
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

if(CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang" AND NOT MSVC)
  set(warnings -Wall -Wextra -Wpedantic -Wconversion -Wshadow $<$<BOOL:${TRAINKERN_WERROR}>:-Werror>)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${warnings}>")
  # GCC 12.1 and 12.2 warn falsely inside the AVX-512 intrinsics that Eigen's reductions and functions use (bug 105593).
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION MATCHES "^12[.][12][.]"
     AND CMAKE_CXX_FLAGS MATCHES "-march=|-mavx512")
    add_compile_options(-Wno-maybe-uninitialized)
  endif()
  # GCC's garbage collector finds little to free in these files, and takes a seventh of the time to look.
  add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:--param=ggc-min-heapsize=2000000>)
  # It comes first, so that a level in CMAKE_CXX_FLAGS wins.
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    # For code whose kernels are compiled elsewhere. -O0 is no sooner, since it emits three times as many functions.
    if(TRAINKERN_USE_PRECOMPILED AND NOT CMAKE_CXX_FLAGS MATCHES "(^| )-O")
      set(trainkern_quick_level -Og)
    endif()
    string(PREPEND CMAKE_CXX_FLAGS "-O2 ")
  endif()
endif()

if(TRAINKERN_BUILD_CUDA)
  # A kernel that spills, or keeps an array in memory, gets a warning.
  string(APPEND CMAKE_CUDA_FLAGS " -Xcompiler=-Wall,-Wextra -Xptxas=--warn-on-spills,--warn-on-local-memory-usage")
  if(TRAINKERN_WERROR)
    string(APPEND CMAKE_CUDA_FLAGS " --Werror=all-warnings")
  endif()
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES AND NOT CMAKE_CUDA_FLAGS MATCHES "(^| )-O[0-3]")
    string(PREPEND CMAKE_CUDA_FLAGS "-O2 ")
  endif()
endif()
