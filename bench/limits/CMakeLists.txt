trainkern_add_benchmark(limits_bench limits_bench.cpp)

# The limits get the best flags. The kernels do not.
include(CheckCXXCompilerFlag)
check_cxx_compiler_flag(-march=native TRAINKERN_HAS_MARCH_NATIVE)
target_compile_options(limits_bench PRIVATE -O3 $<$<BOOL:${TRAINKERN_HAS_MARCH_NATIVE}>:-march=native>)
