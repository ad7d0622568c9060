// The GPU's kernels, each against the least that could do its work.

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <random>
#include <vector>

#include "timing.hpp"

namespace cuda_bench {
namespace {

constexpr unsigned block = 256;

/// Sixteen bytes a thread.
template <class T>
struct alignas(16) Packet {
  T values[16 / sizeof(T)];
};

template <class T>
__global__ void plain_add(const Packet<T>* x, const Packet<T>* residual, Packet<T>* out) {
  const Index i = Index{blockIdx.x} * block + threadIdx.x;
  Packet<T> sum = x[i];
  const Packet<T> other = residual[i];
#pragma unroll
  for (unsigned k = 0; k < 16 / sizeof(T); ++k) sum.values[k] += other.values[k];
  out[i] = sum;
}

/// T is the library's name for the elements, and Native is CUDA's.
template <class T, class Native>
void bias_dropout_add_against_plain_add(benchmark::State& state) {
  constexpr Index rows = 8192, cols = 4096;
  Device device;
  const auto x = device.random<T>(rows, cols), residual = device.random<T>(rows, cols),
             bias = device.random<T>(1, cols);
  const tk::cuda::Matrix<T> out(rows, cols);
  const auto ours = [&] {
    tk::cuda::bias_dropout_add(x, bias.row(0), residual, out, {.rate = 0.1, .key = {1, 0}}, device.context);
  };
  const auto add = [&] {
    const auto packets = [](const tk::cuda::Matrix<T>& matrix) {
      return reinterpret_cast<Packet<Native>*>(matrix.data());
    };
    plain_add<<<rows * cols * sizeof(T) / 16 / block, block, 0, device.context.stream>>>(packets(x), packets(residual),
                                                                                         packets(out));
  };
  device.compare(state, ours, add, 1.1);
}
BENCHMARK_TEMPLATE(bias_dropout_add_against_plain_add, float, float)->Apply(timed_on_device);
BENCHMARK_TEMPLATE(bias_dropout_add_against_plain_add, Eigen::bfloat16, __nv_bfloat16)->Apply(timed_on_device);

constexpr Index table_width = 128;

/// A warp reads and writes a row of the weights and of each moment. As on the CPU, the limit reads no gradient.
__global__ void touch_rows(const int* ids, float4* weights, float4* momentum, float4* velocity) {
  constexpr Index parts = table_width / 4;
  const Index thread = Index{blockIdx.x} * block + threadIdx.x, i = ids[thread / parts] * parts + thread % parts;
  const auto halved = [](float4 v) { return float4{v.x / 2, v.y / 2, v.z / 2, v.w / 2}; };
  const float4 w = weights[i], m = momentum[i], v = velocity[i];
  weights[i] = halved(w);
  momentum[i] = halved(m);
  velocity[i] = halved(v);
}

/// The limit is that of distinct ids, also where ours are all one.
void lazy_adam_against_bare_traffic(benchmark::State& state) {
  constexpr Index rows = Index{1} << 22, count = Index{1} << 20;
  std::vector<int> ids(rows);
  std::iota(ids.begin(), ids.end(), 0);
  std::shuffle(ids.begin(), ids.end(), std::mt19937(1));
  ids.resize(count);
  Device device;
  const tk::cuda::Vector<int> distinct = device.uploaded(ids), all_zero(count);
  const tk::cuda::Matrix<float> table(rows, table_width), grads = device.random(count, table_width);
  tk::cuda::LazyAdam<float> adam(rows, table_width);
  const auto ours = [&] { adam.step(table, state.range(0) != 0 ? all_zero : distinct, grads, device.context); };
  const auto traffic = [&] {
    const auto wide = [](const tk::cuda::MatrixView<float>& matrix) {
      return reinterpret_cast<float4*>(matrix.data());
    };
    touch_rows<<<count * table_width / 4 / block, block, 0, device.context.stream>>>(
        distinct.data(), wide(table), wide(adam.momentum()), wide(adam.velocity()));
  };
  device.compare(state, ours, traffic, 1.5);
}
BENCHMARK(lazy_adam_against_bare_traffic)->ArgName("one_id")->Arg(0)->Arg(1)->Apply(timed_on_device);

/// A click model's tables.
constexpr Index table_count = 26, table_rows = Index{1} << 19, bag_width = 64, per_row = bag_width / 4;

struct BareTable {
  float4* weights;
  float* accumulators;
};

/// The traffic of a lookup: 16 threads read the rows of a bag, and write one row of out.
__global__ void read_bags(const BareTable* tables, const int* ids, int bags, int ids_per_bag, float4* out) {
  const Index thread = Index{blockIdx.x} * block + threadIdx.x, bag = thread / per_row, part = thread % per_row;
  const float4* const weights = tables[bag / bags].weights;
  float4 sum{};
#pragma unroll 4
  for (int i = 0; i < ids_per_bag; ++i) {
    const float4 row = weights[ids[bag * ids_per_bag + i] * per_row + part];
    sum = float4{sum.x + row.x, sum.y + row.y, sum.z + row.z, sum.w + row.w};
  }
  out[(bag % bags * table_count + bag / bags) * per_row + part] = sum;
}

/// The traffic of a step: 16 threads read the gradient of an id's bag, and read and write its row and accumulator.
/// Equal ids race, which changes no traffic.
__global__ void write_rows(const BareTable* tables, const int* ids, int bags, int ids_per_bag, const float4* d_out) {
  const Index thread = Index{blockIdx.x} * block + threadIdx.x, position = thread / per_row, part = thread % per_row;
  const Index bag = position / ids_per_bag, id = ids[position];
  const BareTable table = tables[bag / bags];
  const float4 d = d_out[(bag % bags * table_count + bag / bags) * per_row + part];
  const float4 w = table.weights[id * per_row + part];
  if (part == 0) table.accumulators[id] += d.x * d.x;
  constexpr float rate = 1e-6F;
  table.weights[id * per_row + part] = float4{w.x - rate * d.x, w.y - rate * d.y, w.z - rate * d.z, w.w - rate * d.w};
}

/// Both sides run as graphs, and go through several batches, so that the cache does not hold their rows.
void tables_against_bare_traffic(benchmark::State& state) {
  constexpr int batches = 10;
  const auto bags = static_cast<int>(state.range(0)), ids_per_bag = static_cast<int>(state.range(1));
  const bool steps = state.range(2) != 0;
  const Index all_bags = table_count * bags, id_count = all_bags * ids_per_bag;
  Device device;
  const std::vector<tk::TableShape> shapes(table_count, {.rows = table_rows, .cols = bag_width});
  tk::cuda::EmbeddingBags<float, tk::RowwiseAdagradOptions> tables(shapes, tk::SeedGenerator(1));

  std::vector<BareTable> addresses;
  for (Index table = 0; table < table_count; ++table) {
    addresses.push_back(BareTable{.weights = reinterpret_cast<float4*>(tables.table(table).data()),
                                  .accumulators = tables.slot(table, "accumulator").data()});
  }
  std::vector<int> drawn(static_cast<std::size_t>(batches * id_count)), starts;
  std::mt19937 random(1);
  for (int& id : drawn) id = static_cast<int>(random() % table_rows);
  for (int bag = 0; bag <= all_bags; ++bag) starts.push_back(bag * ids_per_bag);
  const tk::cuda::Vector<BareTable> bare = device.uploaded(addresses);
  const tk::cuda::Vector<int> all_ids = device.uploaded(drawn), offsets = device.uploaded(starts);
  const tk::cuda::Matrix<float> out(bags, tables.cols()), d_out = device.random(bags, tables.cols());

  const auto ours = [&] {
    for (int batch = 0; batch < batches; ++batch) {
      const tk::cuda::VectorView<int> ids(all_ids.data() + batch * id_count, id_count);
      tables.lookup(ids, offsets, out, {}, device.context);
      if (steps) tables.step(ids, offsets, d_out, {}, device.context);
    }
  };
  const auto traffic = [&] {
    const auto blocks_for = [](Index rows) { return static_cast<unsigned>(rows * per_row / block); };
    for (int batch = 0; batch < batches; ++batch) {
      const int* const ids = all_ids.data() + batch * id_count;
      read_bags<<<blocks_for(all_bags), block, 0, device.context.stream>>>(bare.data(), ids, bags, ids_per_bag,
                                                                           reinterpret_cast<float4*>(out.data()));
      if (!steps) continue;
      write_rows<<<blocks_for(id_count), block, 0, device.context.stream>>>(bare.data(), ids, bags, ids_per_bag,
                                                                            reinterpret_cast<float4*>(d_out.data()));
    }
  };
  device.compare(state, device.captured(ours), device.captured(traffic), 1.5);
  state.SetLabel("the time is for 10 batches");
}
BENCHMARK(tables_against_bare_traffic)
    ->ArgNames({"bags", "ids_per_bag", "with_step"})
    ->ArgsProduct({{2048, 16384}, {1, 20}, {0, 1}})
    ->Apply(timed_on_device);

}  // namespace
}  // namespace cuda_bench
