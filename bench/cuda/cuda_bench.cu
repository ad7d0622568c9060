// The GPU's kernels, each against the least that could do its work, or against cuDNN.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <random>
#include <vector>

#include "timing.hpp"

#if defined(HAS_CUDNN)
#include "cudnn_lstm.hpp"
#endif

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
BENCHMARK_TEMPLATE(bias_dropout_add_against_plain_add, float, float)->UseManualTime()->Unit(benchmark::kMicrosecond);
BENCHMARK_TEMPLATE(bias_dropout_add_against_plain_add, Eigen::bfloat16, __nv_bfloat16)
    ->UseManualTime()
    ->Unit(benchmark::kMicrosecond);

constexpr Index table_width = 128;

/// A warp reads and writes a row of the weights and of each moment. As on the CPU, the limit reads no gradient.
__global__ void touch_rows(const int* ids, float4* weights, float4* momentum, float4* velocity) {
  constexpr Index per_row = table_width / 4;
  const Index thread = Index{blockIdx.x} * block + threadIdx.x, i = ids[thread / per_row] * per_row + thread % per_row;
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
  const tk::cuda::Vector<int> distinct(count), all_zero(count);
  tk::cuda::upload(ids, distinct, device.context);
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
BENCHMARK(lazy_adam_against_bare_traffic)
    ->ArgName("one_id")
    ->Arg(0)
    ->Arg(1)
    ->UseManualTime()
    ->Unit(benchmark::kMicrosecond);

#if defined(HAS_CUDNN)

/// Ours draws both masks and takes new weights at every step. Both sides have the same precision.
void lstm_with_dropout_against_cudnn_without(benchmark::State& state) {
  constexpr int steps = 128, batch = 64;
  const Index units = state.range(0);
  Device device;
  device.context.allow_tf32 = state.range(1) != 0;
  const double limit = 1 / std::sqrt(units);
  const auto x = device.random(steps * batch, units), d_y = device.random(steps * batch, units);
  const auto kernel = device.random(units, 4 * units, limit), recurrent_kernel = device.random(units, 4 * units, limit);
  const tk::cuda::Matrix<float> y(steps * batch, units), d_x(steps * batch, units);
  const tk::cuda::Matrix<float> d_kernel(units, 4 * units), d_recurrent_kernel(units, 4 * units);
  const tk::cuda::Vector<float> bias(4 * units), d_bias(4 * units);
  tk::cuda::LstmCell<float> cell(units, units);
  tk::cuda::RnnTape<float> tape;
  tk::cuda::RnnMaskCache masks({.dropout = 0.2, .recurrent_dropout = 0.2}, tk::SeedGenerator(1));
  const std::function<void()> ours = [&] {
    const auto sequence = masks.sequence();
    cell.set_weights({.kernel = kernel, .recurrent_kernel = recurrent_kernel, .bias = bias}, device.context);
    cell.forward({.x = tk::cuda::time_major(x, batch),
                  .y = tk::cuda::time_major(y, batch),
                  .input_masks = masks.input_masks(batch, units, device.context),
                  .recurrent_masks = masks.recurrent_masks(batch, units, device.context)},
                 tape, device.context);
    cell.backward({.d_y = tk::cuda::time_major(d_y, batch),
                   .d_x = tk::cuda::time_major(d_x, batch),
                   .d_weights = {.kernel = d_kernel, .recurrent_kernel = d_recurrent_kernel, .bias = d_bias}},
                  tape, device.context);
  };
  CudnnLstm peer(device, steps, batch, static_cast<int>(units));
  const auto theirs = [&] { peer.train(x.data(), y.data(), d_y.data(), d_x.data()); };
  device.compare(state, state.range(2) != 0 ? device.captured(ours) : ours, theirs, 1.5);
}
BENCHMARK(lstm_with_dropout_against_cudnn_without)
    ->ArgNames({"units", "tf32", "ours_in_a_graph"})
    ->ArgsProduct({{512, 1024, 2048}, {0, 1}, {0, 1}})
    ->UseManualTime()
    ->Unit(benchmark::kMicrosecond);

#endif

}  // namespace
}  // namespace cuda_bench
