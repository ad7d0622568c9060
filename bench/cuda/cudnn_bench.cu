// Our LSTM with both dropouts against cuDNN's without, at the same precision.

#include <cmath>
#include <functional>
#include <limits>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>

#include "cudnn_lstm.hpp"

namespace cuda_bench {
namespace {

constexpr int steps = 128, batch = 64;

template <class T>
struct Sequences {
  tk::cuda::Matrix<T> x, y, d_y, d_x;
};

/// cuDNN's fastest algorithm for a shape.
struct Peer {
  std::function<void()> train;
  std::string algorithm;
};

/// Each algorithm that takes the shape is timed. In a graph, one that cannot be captured runs without.
template <class T>
Peer fastest_of_cudnn(Device& device, const Sequences<T>& data, bool in_graph) {
  const std::pair<cudnnRNNAlgo_t, const char*> algorithms[]{
      {CUDNN_RNN_ALGO_STANDARD, "standard"},
      {CUDNN_RNN_ALGO_PERSIST_STATIC, "persist_static"},
      {CUDNN_RNN_ALGO_PERSIST_STATIC_SMALL_H, "persist_static_small_h"},
      {CUDNN_RNN_ALGO_PERSIST_DYNAMIC, "persist_dynamic"}};
  Peer fastest;
  double least = std::numeric_limits<double>::infinity();
  const auto consider = [&](const std::function<void()>& train, const std::string& name) {
    device.seconds_of(train, 1);
    const double seconds = device.seconds_of(train, 3);
    if (seconds >= least) return;
    least = seconds;
    fastest = Peer{train, name};
  };

  std::string refusals;
  for (const auto& [algorithm, name] : algorithms) {
    try {
      const auto lstm =
          std::make_shared<CudnnLstm<T>>(device, steps, batch, static_cast<int>(data.x.cols()), algorithm);
      const auto train = [lstm, &data] { lstm->train(data.x.data(), data.y.data(), data.d_y.data(), data.d_x.data()); };
      consider(train, name);
      if (!in_graph) continue;
      const std::function<void()> replay = device.captured(train);
      consider([lstm, replay] { replay(); }, std::string(name) + " in a graph");
    } catch (const std::runtime_error& error) {
      refusals += std::string(" ") + name + ": " + error.what();
      static_cast<void>(cudaGetLastError());
    }
  }
  if (!fastest.train) throw std::runtime_error("cuDNN takes this shape under no algorithm:" + refusals);
  return fastest;
}

/// Ours draws both masks and takes new weights at every step.
template <class T, bool allow_tf32 = false>
void lstm_against_cudnn(benchmark::State& state) {
  const Index units = state.range(0), rows = Index{steps} * batch;
  const bool in_graph = state.range(1) != 0;
  Device device;
  device.context.allow_tf32 = allow_tf32;
  const double limit = 1 / std::sqrt(units);
  const Sequences<T> data{device.random<T>(rows, units), tk::cuda::Matrix<T>(rows, units),
                          device.random<T>(rows, units), tk::cuda::Matrix<T>(rows, units)};
  const auto kernel = device.random(units, 4 * units, limit), recurrent_kernel = device.random(units, 4 * units, limit);
  const tk::cuda::Matrix<float> d_kernel(units, 4 * units), d_recurrent_kernel(units, 4 * units);
  const tk::cuda::Vector<float> bias(4 * units), d_bias(4 * units);
  tk::cuda::LstmCell<T> cell(units, units);
  tk::cuda::RnnTape<T> tape;
  tk::cuda::RnnMaskCache masks({.dropout = 0.2, .recurrent_dropout = 0.2}, tk::SeedGenerator(1));
  const std::function<void()> ours = [&] {
    const auto sequence = masks.sequence();
    cell.set_weights({.kernel = kernel, .recurrent_kernel = recurrent_kernel, .bias = bias}, device.context);
    cell.forward({.x = tk::cuda::time_major(data.x, batch),
                  .y = tk::cuda::time_major(data.y, batch),
                  .input_masks = masks.input_masks(batch, units, device.context),
                  .recurrent_masks = masks.recurrent_masks(batch, units, device.context)},
                 tape, device.context);
    cell.backward({.d_y = tk::cuda::time_major(data.d_y, batch),
                   .d_x = tk::cuda::time_major(data.d_x, batch),
                   .d_weights = {.kernel = d_kernel, .recurrent_kernel = d_recurrent_kernel, .bias = d_bias}},
                  tape, device.context);
  };
  const Peer peer = fastest_of_cudnn(device, data, in_graph);
  device.compare(state, in_graph ? device.captured(ours) : ours, peer.train, 1.2);
  state.SetLabel("cuDNN: " + peer.algorithm);
}

void at_all_sizes(benchmark::internal::Benchmark* benchmark) {
  benchmark->ArgNames({"units", "in_a_graph"})->ArgsProduct({{512, 1024, 2048}, {0, 1}})->Apply(timed_on_device);
}

void float_lstm(benchmark::State& state) { lstm_against_cudnn<float>(state); }
void tf32_lstm(benchmark::State& state) { lstm_against_cudnn<float, /*allow_tf32=*/true>(state); }
void bf16_lstm(benchmark::State& state) { lstm_against_cudnn<Eigen::bfloat16>(state); }
BENCHMARK(float_lstm)->Apply(at_all_sizes);
BENCHMARK(tf32_lstm)->Apply(at_all_sizes);
BENCHMARK(bf16_lstm)->Apply(at_all_sizes);

}  // namespace
}  // namespace cuda_bench
