trainkern_add_benchmark(limits_bench limits_bench.cpp eigen_bench.cpp eigen_cells_bench.cpp)

# The limits get the best flags. The kernels do not.
include(CheckCXXCompilerFlag)
check_cxx_compiler_flag(-march=native TRAINKERN_HAS_MARCH_NATIVE)
target_compile_definitions(limits_bench PRIVATE EIGEN_DONT_PARALLELIZE)
# GCC 12 warns falsely inside the AVX-512 intrinsics that Eigen uses.
target_compile_options(limits_bench PRIVATE -O3 "$<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized;-Wno-uninitialized>"
  $<$<BOOL:${TRAINKERN_HAS_MARCH_NATIVE}>:-march=native>)
