// What a user would write with Eigen, on one thread. Arguments are those of the kernels' own benchmarks.

#include <cmath>
#include <cstddef>

#include "support/data.hpp"

namespace trainkern::bench {
namespace {

template <bool transpose_b>
void eigen_product(benchmark::State& state) {
  const Index rows = state.range(0), depth = state.range(1), cols = state.range(2);
  Array<> a(rows, depth), b(transpose_b ? cols : depth, transpose_b ? depth : cols), out(rows, cols);
  auto result = out.view().eigen();
  measure(state, [&] {
    if constexpr (transpose_b) {
      result.noalias() = a.view().eigen() * b.view().eigen().transpose();
    } else {
      result.noalias() = a.view().eigen() * b.view().eigen();
    }
  });
}
BENCHMARK(eigen_product<false>)->Name("eigen_product")->Apply(few_rows_shapes);
BENCHMARK(eigen_product<true>)->Name("eigen_product_transpose_b")->Apply(few_rows_shapes);

void eigen_cross_entropy(benchmark::State& state) {
  const Index rows = state.range(0), classes = state.range(1);
  Array<> all_logits(rows, classes, 5), all_gradients(rows, classes);
  const auto targets = random_ids(rows, classes);
  measure(state, [&] {
    double loss = 0;
    for (Index r = 0; r < rows; ++r) {
      const auto logits = all_logits.view().row(r).eigen();
      auto gradient = all_gradients.view().row(r).eigen();
      const Index target = targets[static_cast<std::size_t>(r)];
      const float largest = logits.maxCoeff();
      gradient.array() = (logits.array() - largest).exp();
      const float sum = gradient.sum();
      loss += std::log(sum) + largest - logits[target];
      gradient *= 1 / (sum * static_cast<float>(rows));
      gradient[target] -= 1 / static_cast<float>(rows);
    }
    benchmark::DoNotOptimize(loss);
  });
}
BENCHMARK(eigen_cross_entropy)->Apply(loss_shapes);

}  // namespace
}  // namespace trainkern::bench
