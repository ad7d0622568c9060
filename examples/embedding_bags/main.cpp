// Learns a vector for each of three bags of ids. A step costs what its ids cost, however large the table is.

#include <cstdio>
#include <trainkern/sparse.hpp>
#include <vector>

namespace tk = trainkern;

int main() try {
  constexpr tk::Index rows = 1'000'000, cols = 2;
  tk::Matrix<float> table = tk::Matrix<float>::Zero(rows, cols);
  tk::LazyAdam<float> adam(rows, cols, {.learning_rate = 0.05});
  tk::SparseGradient<float> gradient(cols);

  // The bags are {7, 42}, {42, 999999, 3} and {500}. Id -1 is padding.
  const std::vector<int> ids{7, 42, 42, 999'999, 3, 500, -1}, offsets{0, 2, 5, 7};
  const tk::Matrix<float> target{{1, 0}, {0, 1}, {-1, -1}};
  tk::Matrix<float> out(3, cols), error(3, cols);

  for (int step = 0; step <= 200; ++step) {
    tk::pooled_lookup(table, ids, offsets, out, {.pooling = tk::Pooling::mean});
    error = out - target;
    if (step % 50 == 0) std::printf("step %3d: loss %.6f\n", step, error.squaredNorm() / 2);

    gradient.clear();
    tk::pooled_lookup_backward(table, ids, offsets, error, gradient, {.pooling = tk::Pooling::mean});
    adam.step(table, gradient);
  }
  std::printf("%td rows, %td of them touched\n", table.rows(), gradient.size());
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
