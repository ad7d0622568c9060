#include <algorithm>
#include <array>
#include <vector>

#include "shapes.hpp"
#include "trainkern/sparse.hpp"

namespace trainkern::bench {
namespace {

template <class T>
void time_lazy_adam(benchmark::State& state, Draw draw, const AdamOptions& options = {}) {
  const SparseShape shape(state);
  Array<T> table(shape.rows, shape.cols);
  Array grads(shape.ids, shape.cols);
  LazyAdam<T> adam(shape.rows, shape.cols, options);
  FreshIds ids(shape.rows, shape.ids, draw);
  Threads threads(shape.threads);
  measure(state, [&] { adam.step(table.view(), ids.next(), grads.view(), threads.context()); });
}

void lazy_adam(benchmark::State& state) { time_lazy_adam<float>(state, Draw::uniform); }
void lazy_adam_unchecked(benchmark::State& state) {
  time_lazy_adam<float>(state, Draw::uniform, {.check_finite = false});
}
void lazy_adam_zipf(benchmark::State& state) { time_lazy_adam<float>(state, Draw::zipf); }
void lazy_adam_repeated(benchmark::State& state) { time_lazy_adam<float>(state, Draw::repeated); }
void lazy_adam_bf16(benchmark::State& state) { time_lazy_adam<Eigen::bfloat16>(state, Draw::uniform); }
void lazy_adam_per_row(benchmark::State& state) {
  time_lazy_adam<float>(state, Draw::uniform, {.bias_correction = BiasCorrection::per_row});
}

/// Steps with and without the check take turns on one table, since two tables differ by more than the check costs.
void lazy_adam_check_cost(benchmark::State& state) {
  const SparseShape shape(state);
  Array table(shape.rows, shape.cols), grads(shape.ids, shape.cols);
  LazyAdam<float> adam(shape.rows, shape.cols);
  FreshIds ids(shape.rows, shape.ids);
  Threads threads(shape.threads);
  const auto step = [&](bool checked) {
    adam.set_options({.check_finite = checked});
    adam.step(table.view(), ids.next(), grads.view(), threads.context());
  };
  measure_against(
      state, [&] { step(true); }, [&] { step(false); });
}

/// Adds 1, or else each id's row of `grads`, to the named rows of three arrays, whose rows are whole cache lines.
#if defined(__x86_64__) && !defined(__clang__)
[[gnu::target_clones("avx512f", "avx2", "default")]]
#endif
void touch_rows(const std::array<float*, 3>& arrays, Index cols, const std::int64_t* ids, Index count,
                const float* __restrict grads) {
  constexpr Index line = 16;
  const Index ahead = detail::rows_ahead(3 * cols * detail::size_of<float>);
  for (Index i = 0; i < count; ++i) {
    for (float* const array : arrays) {
      for (Index c = 0; c < cols; c += line) {
        if (i + ahead < count) __builtin_prefetch(array + ids[i + ahead] * cols + c, 1);
        float* const values = array + ids[i] * cols + c;
        if (grads == nullptr) {
          for (Index k = 0; k < line; ++k) values[k] += 1;
        } else {
          for (Index k = 0; k < line; ++k) values[k] += grads[i * cols + c + k];
        }
      }
    }
  }
}

/// A bare pass over the rows that a step reads and writes.
class RowTraffic {
 public:
  explicit RowTraffic(const SparseShape& shape)
      : shape_(shape),
        weights_(shape.rows, shape.cols),
        momentum_(shape.rows, shape.cols),
        velocity_(shape.rows, shape.cols) {}

  /// `grads` may be null.
  void run(const std::int64_t* ids, const float* grads, const Context& context) {
    const std::array arrays{weights_.view().data(), momentum_.view().data(), velocity_.view().data()};
    // Two threads may meet in a row, as they would not after merging; the values are never read.
    detail::run_tasks(context, shape_.threads, [&](Index task) {
      const detail::Range share = detail::split(shape_.ids, shape_.threads, task);
      const float* const own_grads = grads != nullptr ? grads + share.begin * shape_.cols : nullptr;
      touch_rows(arrays, shape_.cols, ids + share.begin, share.size(), own_grads);
    });
  }

 private:
  SparseShape shape_;
  Array<float> weights_, momentum_, velocity_;
};

void time_row_traffic(benchmark::State& state, bool reads_gradients) {
  const SparseShape shape(state);
  Array grads(shape.ids, shape.cols);
  RowTraffic traffic(shape);
  FreshIds ids(shape.rows, shape.ids);
  Threads threads(shape.threads);
  measure(state,
          [&] { traffic.run(ids.next().data(), reads_gradients ? grads.view().data() : nullptr, threads.context()); });
}

/// The limit: no gradients, no merging and next to no arithmetic.
void row_traffic(benchmark::State& state) { time_row_traffic(state, /*reads_gradients=*/false); }
/// The same with a gradient row for each id, which no step can do without.
void row_and_gradient_traffic(benchmark::State& state) { time_row_traffic(state, /*reads_gradients=*/true); }

/// A checked step and that pass take turns, since the pace of memory drifts by more than they differ.
void lazy_adam_against_traffic(benchmark::State& state) {
  const SparseShape shape(state);
  Array table(shape.rows, shape.cols), grads(shape.ids, shape.cols);
  LazyAdam<float> adam(shape.rows, shape.cols);
  RowTraffic traffic(shape);
  FreshIds ids(shape.rows, shape.ids);
  Threads threads(shape.threads);
  measure_against(
      state, [&] { adam.step(table.view(), ids.next(), grads.view(), threads.context()); },
      [&] { traffic.run(ids.next().data(), grads.view().data(), threads.context()); });
}

BENCHMARK(lazy_adam)->Apply(table_shapes)->Apply(scaling_shapes);
BENCHMARK(lazy_adam_unchecked)->Apply(table_shapes);
BENCHMARK(lazy_adam_check_cost)->Apply(table_shapes);
BENCHMARK(row_traffic)->Apply(table_shapes)->Apply(scaling_shapes);
BENCHMARK(row_and_gradient_traffic)->Apply(table_shapes);
BENCHMARK(lazy_adam_against_traffic)->Apply(table_shapes);
BENCHMARK(lazy_adam_zipf)->Apply(base_shape);
BENCHMARK(lazy_adam_repeated)->Apply(base_shape);
BENCHMARK(lazy_adam_per_row)->Apply(table_shapes);
BENCHMARK(lazy_adam_bf16)->Apply(table_shapes);

}  // namespace
}  // namespace trainkern::bench
