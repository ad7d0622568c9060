#include <cmath>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "shapes.hpp"
#include "support/click_step.hpp"
#include "trainkern/trainkern.hpp"

namespace trainkern::bench {
namespace {

/// The layer and its optimizer, with the calls of the kernel.
struct LayerAndOptimizer {
  LayerAndOptimizer(const std::vector<TableShape>& shapes, SeedGenerator seeds) : layer(shapes, std::move(seeds)) {}

  [[nodiscard]] Index cols() const { return layer.cols(); }
  void lookup(const auto& ids, const auto& offsets, MatrixView<float> out, BagWeights<float> weights,
              const Context& context) const {
    layer.forward(ids, offsets, out, weights, context);
  }
  void step(const auto& ids, const auto& offsets, MatrixView<float> d_out, BagWeights<float> weights,
            const Context& context) {
    clear_grads(layer);
    layer.backward(ids, offsets, d_out, weights, context);
    adagrad.step(context);
  }

  EmbeddingBagsLayer<float> layer;
  RowwiseAdagrad adagrad{layer};
};

/// Tables under row-wise Adagrad, and batches for them. bench/peers/fbgemm_bench.py makes the same.
template <class Trained>
class Tables {
 public:
  Tables(const benchmark::State& state, Draw draw)
      : threads_(state.range(5)),
        shapes_(shapes_for(state.range(0), state.range(1), state.range(2))),
        tables_(shapes_, SeedGenerator(1)),
        out_(state.range(3), tables_.cols()),
        d_out_(state.range(3), tables_.cols()),
        ids_(rows_of(shapes_), state.range(3) * state.range(4), draw) {
    for (Index bag = 0; bag <= state.range(0) * state.range(3); ++bag) offsets_.push_back(bag * state.range(4));
  }

  void look_up() { tables_.lookup(ids_.next(), offsets_, out_.view(), {}, threads_.context()); }

  void train() {
    const auto ids = ids_.next();
    tables_.lookup(ids, offsets_, out_.view(), {}, threads_.context());
    tables_.step(ids, offsets_, d_out_.view(), {}, threads_.context());
  }

 private:
  /// Rows of 0 stand for sizes from 10 to 10 million, in equal ratios.
  static std::vector<TableShape> shapes_for(Index tables, Index rows, Index cols) {
    std::vector<TableShape> shapes;
    for (Index table = 0; table < tables; ++table) {
      const double exponent = 1 + 6 * static_cast<double>(table) / static_cast<double>(tables - 1);
      shapes.push_back({.rows = rows > 0 ? rows : std::lround(std::pow(10, exponent)), .cols = cols});
    }
    return shapes;
  }

  static std::vector<Index> rows_of(const std::vector<TableShape>& shapes) {
    std::vector<Index> rows;
    rows.reserve(shapes.size());
    for (const TableShape& shape : shapes) rows.push_back(shape.rows);
    return rows;
  }

  Threads threads_;
  std::vector<TableShape> shapes_;
  Trained tables_;
  Array<float> out_, d_out_;
  FreshIds ids_;
  std::vector<std::int64_t> offsets_;
};

using Kernel = Tables<EmbeddingBags<float, RowwiseAdagradOptions>>;
using Layer = Tables<LayerAndOptimizer>;

template <class Timed>
void time_bags(benchmark::State& state, Draw draw, void (Timed::*call)()) {
  Timed tables(state, draw);
  measure(state, [&] { (tables.*call)(); });
}

void bags_lookup(benchmark::State& state) { time_bags(state, Draw::uniform, &Kernel::look_up); }
void bags_lookup_zipf(benchmark::State& state) { time_bags(state, Draw::zipf, &Kernel::look_up); }
void bags_train(benchmark::State& state) { time_bags(state, Draw::uniform, &Kernel::train); }
void bags_train_zipf(benchmark::State& state) { time_bags(state, Draw::zipf, &Kernel::train); }
void bags_layer_train(benchmark::State& state) { time_bags(state, Draw::uniform, &Layer::train); }
void bags_layer_train_zipf(benchmark::State& state) { time_bags(state, Draw::zipf, &Layer::train); }

/// The tables of a click model, with the sizes of Criteo's, as a user steps them: one id for each sample and table, and
/// rows that stand beside the dense features in a wider matrix. The arguments are columns, batch and threads.
void click_tables(benchmark::State& state) {
  const Index cols = state.range(0), batch = state.range(1);
  std::vector<TableShape> shapes;
  shapes.reserve(click_rows.size());
  for (const Index rows : click_rows) shapes.push_back({.rows = rows, .cols = cols});
  LayerAndOptimizer tables(shapes, SeedGenerator(1));
  const detail::Range pooled{cols, cols + tables.cols()};
  Array features(batch, pooled.end), d_features(batch, pooled.end);
  FreshIds batches(click_rows, batch, Draw::ranked);
  Threads threads(state.range(2));
  const VectorView<const std::int64_t> no_offsets;
  measure(state, [&] {
    const auto ids = batches.next();
    tables.lookup(ids, no_offsets, detail::columns_of(features.view(), pooled), {}, threads.context());
    tables.step(ids, no_offsets, detail::columns_of(d_features.view(), pooled), {}, threads.context());
  });
}

/// Tables, rows, columns, bags, ids a bag and threads.
void bag_shapes(benchmark::internal::Benchmark* family) {
  for (const int threads : {1, 2}) {
    family->Args({26, 200'000, 16, 2048, 1, threads})->Args({26, 200'000, 64, 2048, 1, threads});
    family->Args({8, 500'000, 64, 1024, 20, threads})->Args({26, 0, 32, 2048, 1, threads});
  }
  family->UseRealTime()->Unit(benchmark::kMicrosecond)->Iterations(100);
}

/// Keys that come once, under admission at 2. row_share is the part of them that got a row all the same.
void admission(benchmark::State& state) {
  const SparseShape shape(state);
  Array out(shape.ids, shape.cols);
  std::vector<std::int64_t> keys(static_cast<std::size_t>(shape.ids));
  for ([[maybe_unused]] auto iteration : state) {
    HashEmbedding<float> table(shape.cols, {.admit_after = 2, .admission_bytes = 32'000'000});
    for (std::int64_t first = 0; first < shape.rows; first += shape.ids) {
      std::iota(keys.begin(), keys.end(), first);
      table.lookup_or_insert(keys, out.view());
    }
    state.counters["row_share"] = static_cast<double>(table.size()) / static_cast<double>(shape.rows);
  }
}

BENCHMARK(bags_lookup)->Apply(bag_shapes);
BENCHMARK(bags_lookup_zipf)->Apply(bag_shapes);
BENCHMARK(bags_train)->Apply(bag_shapes);
BENCHMARK(bags_train_zipf)->Apply(bag_shapes);
BENCHMARK(bags_layer_train)->Apply(bag_shapes);
BENCHMARK(bags_layer_train_zipf)->Apply(bag_shapes);
BENCHMARK(click_tables)
    ->ArgsProduct({{16}, {2048}, {1, 2}})
    ->UseRealTime()
    ->Unit(benchmark::kMicrosecond)
    ->Iterations(100);
BENCHMARK(admission)->Args({10'000'000, 16, 10'000, 1})->UseRealTime()->Unit(benchmark::kMillisecond)->Iterations(1);

}  // namespace
}  // namespace trainkern::bench
