#include <vector>

#include "shapes.hpp"
#include "trainkern/sparse.hpp"

namespace trainkern::bench {
namespace {

/// Inserts the keys 0, spacing, 2 * spacing, ..., a batch at a time, as training would.
void fill_table(HashEmbedding<float>& table, const SparseShape& shape, std::int64_t spacing, const Context& context) {
  Array out(shape.ids, shape.cols);
  std::vector<std::int64_t> keys(static_cast<std::size_t>(shape.ids));
  for (Index next = 0; next < shape.rows;) {
    for (std::int64_t& key : keys) key = next++ % shape.rows * spacing;
    table.lookup_or_insert(keys, out.view(), context);
  }
}

/// A lookup and a step on keys that are there.
void time_hash_step(benchmark::State& state, Draw draw, std::int64_t spacing = 1) {
  const SparseShape shape(state);
  Threads threads(shape.threads);
  HashEmbedding<float> table(shape.cols);
  fill_table(table, shape, spacing, threads.context());
  Array out(shape.ids, shape.cols), grads(shape.ids, shape.cols);
  FreshIds ids(shape.rows, shape.ids, draw, spacing);
  measure(state, [&] {
    const auto keys = ids.next();
    table.lookup_or_insert(keys, out.view(), threads.context());
    table.step(keys, grads.view(), threads.context());
  });
}

void hash_step(benchmark::State& state) { time_hash_step(state, Draw::uniform); }
void hash_step_zipf(benchmark::State& state) { time_hash_step(state, Draw::zipf); }
void hash_step_repeated(benchmark::State& state) { time_hash_step(state, Draw::repeated); }
void hash_step_strided(benchmark::State& state) { time_hash_step(state, Draw::uniform, std::int64_t{1} << 32); }

/// Growth from nothing. overhead_bytes is the memory of a key beyond its weights and moments.
void hash_fill(benchmark::State& state) {
  const SparseShape shape(state);
  Threads threads(shape.threads);
  for ([[maybe_unused]] auto iteration : state) {
    HashEmbedding<float> table(shape.cols);
    fill_table(table, shape, 1, threads.context());
    const Index payload = 3 * shape.cols * detail::size_of<float> * table.size();
    state.counters["overhead_bytes"] = static_cast<double>(table.bytes() - payload) / static_cast<double>(table.size());
  }
}

BENCHMARK(hash_step)->Apply(scaling_shapes);
BENCHMARK(hash_step_zipf)->Apply(base_shape);
BENCHMARK(hash_step_repeated)->Apply(base_shape);
BENCHMARK(hash_step_strided)->Apply(base_shape);
BENCHMARK(hash_fill)->Args({10'000'000, 16, 8192, 1})->UseRealTime()->Unit(benchmark::kMillisecond)->Iterations(1);

}  // namespace
}  // namespace trainkern::bench
