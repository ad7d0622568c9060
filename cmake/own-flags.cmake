# The flags of the tests, benchmarks and examples.

if(NOT DEFINED CMAKE_CXX_STANDARD)
  set(CMAKE_CXX_STANDARD 20)
endif()
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

if(CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang" AND NOT MSVC)
  add_compile_options(-Wall -Wextra -Wpedantic -Wconversion -Wshadow $<$<BOOL:${TRAINKERN_WERROR}>:-Werror>)
  # GCC 12.1 and 12.2 warn falsely inside the AVX-512 intrinsics that Eigen's reductions and functions use (bug 105593).
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION MATCHES "^12[.][12][.]"
     AND CMAKE_CXX_FLAGS MATCHES "-march=|-mavx512")
    add_compile_options(-Wno-maybe-uninitialized)
  endif()
  # It comes first, so that a level in CMAKE_CXX_FLAGS wins.
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    string(PREPEND CMAKE_CXX_FLAGS "-O2 ")
  endif()
endif()
