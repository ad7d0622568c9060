// Arguments: rows, depth, columns, threads.

#include "trainkern/matmul.hpp"

#include "support/data.hpp"
#include "trainkern/matmul/packed_matrix.hpp"

namespace trainkern::bench {
namespace {

template <class T, bool transpose_a = false, bool transpose_b = false>
void product(benchmark::State& state) {
  const Index rows = state.range(0), depth = state.range(1), cols = state.range(2);
  Array<T> a(transpose_a ? depth : rows, transpose_a ? rows : depth);
  Array<T> b(transpose_b ? cols : depth, transpose_b ? depth : cols);
  Array<T> out(rows, cols);
  Threads threads(state.range(3));
  measure(state, [&] { matmul(a.view(), b.view(), out.view(), {transpose_a, transpose_b}, threads.context()); });
  count_flops(state, 2 * rows * depth * cols);
}

void packed_product(benchmark::State& state) {
  const Index rows = state.range(0), depth = state.range(1), cols = state.range(2);
  Array<> a(rows, depth), out(rows, cols);
  const PackedMatrix<float> b(Array<>(depth, cols).view());
  Threads threads(state.range(3));
  measure(state, [&] { matmul(a.view(), b, out.view(), {}, threads.context()); });
  count_flops(state, 2 * rows * depth * cols);
}

void product_shapes(benchmark::internal::Benchmark* family) {
  for (const int threads : {1, 2}) {
    family->Args({1024, 1024, 1024, threads})
        ->Args({2048, 128, 65, threads})
        ->Args({128, 2048, 128, threads})
        ->Args({32, 512, 512, threads});
  }
  family->UseRealTime()->Unit(benchmark::kMillisecond);
}

BENCHMARK(product<float>)->Name("matmul")->Apply(product_shapes);
BENCHMARK(product<float, true, false>)->Name("matmul_transpose_a")->Apply(product_shapes);
BENCHMARK(product<float, false, true>)->Name("matmul_transpose_b")->Apply(product_shapes);
BENCHMARK(product<double>)->Name("matmul_double")->Apply(product_shapes);
BENCHMARK(packed_product)->Name("matmul_packed")->Apply(product_shapes);
BENCHMARK(product<float>)->Name("matmul")->Apply(few_rows_shapes);
BENCHMARK(product<float, false, true>)->Name("matmul_transpose_b")->Apply(few_rows_shapes);
BENCHMARK(packed_product)->Name("matmul_packed")->Apply(few_rows_shapes);

}  // namespace
}  // namespace trainkern::bench
