#include <vector>

#include "shapes.hpp"
#include "trainkern/sparse.hpp"

namespace trainkern::bench {
namespace {

/// A table, and batches of ids in bags of one size.
struct BagBatches {
  BagBatches(const benchmark::State& state, Index bag_size)
      : shape(state),
        table(shape.rows, shape.cols),
        rows(shape.ids / bag_size, shape.cols),
        ids(shape.rows, shape.ids),
        threads(shape.threads) {
    for (Index offset = 0; offset <= shape.ids; offset += bag_size) offsets.push_back(offset);
  }

  SparseShape shape;
  Array<float> table, rows;
  FreshIds ids;
  Threads threads;
  std::vector<std::int64_t> offsets;
};

void gather(benchmark::State& state) {
  BagBatches in(state, 1);
  measure(state, [&] { trainkern::gather(in.table.view(), in.ids.next(), in.rows.view(), in.threads.context()); });
}

void pooled_lookup(benchmark::State& state) {
  BagBatches in(state, 32);
  measure(state, [&] {
    trainkern::pooled_lookup(in.table.view(), in.ids.next(), in.offsets, in.rows.view(), {}, in.threads.context());
  });
}

void pooled_lookup_backward(benchmark::State& state) {
  BagBatches in(state, 32);
  SparseGradient<float> d_table(in.shape.cols);
  measure(state, [&] {
    d_table.clear();
    trainkern::pooled_lookup_backward(in.table.view(), in.ids.next(), in.offsets, in.rows.view(), d_table, {},
                                      in.threads.context());
  });
}

BENCHMARK(gather)->Apply(table_shapes);
BENCHMARK(pooled_lookup)->Apply(table_shapes);
BENCHMARK(pooled_lookup_backward)->Apply(table_shapes);

}  // namespace
}  // namespace trainkern::bench
