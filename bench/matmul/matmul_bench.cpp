// Arguments: rows, depth, columns, threads.

#include "trainkern/matmul.hpp"

#include "support/against_float.hpp"
#include "trainkern/dropout/bias_dropout_add.hpp"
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

template <bool transpose_a = false, bool transpose_b = false>
void bf16_product(benchmark::State& state) {
  const Index rows = state.range(0), depth = state.range(1), cols = state.range(2);
  Array<> a(transpose_a ? depth : rows, transpose_a ? rows : depth);
  Array<> b(transpose_b ? cols : depth, transpose_b ? depth : cols);
  Array<> out(rows, cols);
  Threads threads(state.range(3));
  measure_bf16(state, threads.context(), [&](const Context& context) {
    matmul(a.view(), b.view(), out.view(), {transpose_a, transpose_b}, context);
  });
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

/// The forward and backward of a layer with few outputs. Arguments: rows, inputs, outputs.
void few_outputs(benchmark::State& state) {
  const Index rows = state.range(0), inputs = state.range(1), outputs = state.range(2);
  Array<> x(rows, inputs), d_x(rows, inputs), out(rows, outputs), d_out(rows, outputs);
  Array<> kernel(inputs, outputs), d_kernel(inputs, outputs), bias(1, outputs), d_bias(1, outputs);
  Threads threads(1);
  const Context context = threads.context();
  const auto ours = [&] {
    matmul(x.view(), kernel.view(), out.view(), {.bias = bias.view()}, context);
    matmul(x.view(), d_out.view(), d_kernel.view(), {.transpose_a = true, .accumulate = true}, context);
    matmul(d_out.view(), kernel.view(), d_x.view(), {.transpose_b = true}, context);
    add_column_sums(d_out.view(), d_bias.view(), context);
  };
  // Eigen is fastest where the type says that there is one column.
  const auto eigens = [&]<class Narrow>(Eigen::Map<Narrow> y) {
    using Map = Eigen::Map<Narrow>;
    const Map d_y(d_out.view().data(), rows, outputs), w(kernel.view().data(), inputs, outputs);
    y.noalias() = x.view().eigen() * w;
    y.rowwise() += Map(bias.view().data(), 1, outputs).row(0);
    Map(d_kernel.view().data(), inputs, outputs).noalias() += x.view().eigen().transpose() * d_y;
    d_x.view().eigen().noalias() = d_y * w.transpose();
    Map(d_bias.view().data(), 1, outputs).row(0) += d_y.colwise().sum();
  };
  Eigen::setNbThreads(1);
  measure_against(state, ours, [&] {
    if (outputs == 1) return eigens(Eigen::Map<Eigen::VectorXf>(out.view().data(), rows));
    eigens(Eigen::Map<Matrix<float>>(out.view().data(), rows, outputs));
  });
}
BENCHMARK(few_outputs)
    ->Name("few_outputs_against_eigen")
    ->ArgsProduct({{40'000}, {20, 40}, {1, 2, 4}})
    ->Args({4000, 512, 1})
    ->Unit(benchmark::kMicrosecond);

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
BENCHMARK(bf16_product<>)->Name("matmul_bf16")->Apply(product_shapes);
BENCHMARK(bf16_product<true, false>)->Name("matmul_bf16_transpose_a")->Apply(product_shapes);
BENCHMARK(bf16_product<false, true>)->Name("matmul_bf16_transpose_b")->Apply(product_shapes);
BENCHMARK(packed_product)->Name("matmul_packed")->Apply(product_shapes);
BENCHMARK(product<float>)->Name("matmul")->Apply(few_rows_shapes);
BENCHMARK(product<float, false, true>)->Name("matmul_transpose_b")->Apply(few_rows_shapes);
BENCHMARK(packed_product)->Name("matmul_packed")->Apply(few_rows_shapes);

}  // namespace
}  // namespace trainkern::bench
