// oneDNN's LSTM and linear-before-reset GRU, in the layouts that it asks for and with no allocation in a
// step. It has no dropout. ONEDNN_MAX_CPU_ISA=AVX2 holds it to AVX2.

#include <benchmark/benchmark.h>
#include <omp.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <oneapi/dnnl/dnnl.hpp>
#include <random>
#include <unordered_map>
#include <utility>
#include <vector>

#include "support/data.hpp"
#include "support/rnn_shapes.hpp"

namespace {

using dnnl::memory;
using Arguments = std::unordered_map<int, memory>;
using Layout = memory::format_tag;

constexpr auto left_to_right = dnnl::rnn_direction::unidirectional_left2right;

using Type = memory::data_type;

memory::desc floats(const memory::dims& shape, Layout layout) { return {shape, Type::f32, layout}; }

/// The shapes of one layer. Initial and final states are absent, as in the benchmarks of our cells.
struct Layer {
  Layer(const benchmark::State& state, memory::dim gates, memory::dim biases, Type type)
      : units(state.range(3)),
        x({state.range(0), state.range(1), state.range(2)}, type, Layout::tnc),
        y({state.range(0), state.range(1), units}, type, Layout::tnc),
        kernel({1, 1, state.range(2), gates, units}, type, Layout::any),
        recurrent_kernel({1, 1, units, gates, units}, type, Layout::any),
        bias(floats({1, 1, biases, units}, Layout::ldgo)) {
    omp_set_num_threads(static_cast<int>(state.range(4)));
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  }

  memory::dim units;
  memory::desc x, y, kernel, recurrent_kernel, bias, none;
  // Gradients are float, whatever the type.
  memory::desc d_x = floats(x.get_dims(), Layout::tnc), d_y = floats(y.get_dims(), Layout::tnc);
  memory::desc d_kernel = floats(kernel.get_dims(), Layout::any);
  memory::desc d_recurrent_kernel = floats(recurrent_kernel.get_dims(), Layout::any);
  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  dnnl::primitive_attr attributes;
};

struct Lstm : Layer {
  Lstm(const benchmark::State& state, Type type) : Layer(state, 4, 4, type) {}

  [[nodiscard]] dnnl::lstm_forward::primitive_desc forward(dnnl::prop_kind kind) const {
    return {engine, kind, left_to_right, x, none, none, kernel, recurrent_kernel, bias, y, none, none, attributes};
  }

  [[nodiscard]] dnnl::lstm_backward::primitive_desc backward() const {
    // clang-format off
    return {engine, dnnl::prop_kind::backward, left_to_right,
            x, none, none, kernel, recurrent_kernel, bias, y, none, none,
            d_x, none, none, d_kernel, d_recurrent_kernel, bias, d_y, none, none,
            forward(dnnl::prop_kind::forward_training), attributes};
    // clang-format on
  }
};

struct Gru : Layer {
  Gru(const benchmark::State& state, Type type) : Layer(state, 3, 4, type) {}

  [[nodiscard]] dnnl::lbr_gru_forward::primitive_desc forward(dnnl::prop_kind kind) const {
    return {engine, kind, left_to_right, x, none, kernel, recurrent_kernel, bias, y, none, attributes};
  }

  [[nodiscard]] dnnl::lbr_gru_backward::primitive_desc backward() const {
    // clang-format off
    return {engine, dnnl::prop_kind::backward, left_to_right,
            x, none, kernel, recurrent_kernel, bias, y, none,
            d_x, none, d_kernel, d_recurrent_kernel, bias, d_y, none,
            forward(dnnl::prop_kind::forward_training), attributes};
    // clang-format on
  }
};

/// Uniform in [-limit, limit].
memory filled(const Layer& layer, const memory::desc& shape, float limit) {
  memory result(shape, layer.engine);
  std::minstd_rand random(1);
  std::uniform_real_distribution<float> uniform(-1, 1);
  const auto draw = [&] { return limit * uniform(random); };
  if (shape.get_data_type() == Type::bf16) {
    std::generate_n(static_cast<std::uint16_t*>(result.get_data_handle()), shape.get_size() / 2,
                    [&] { return static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(draw()) >> 16); });
  } else {
    std::generate_n(static_cast<float*>(result.get_data_handle()), shape.get_size() / sizeof(float), draw);
  }
  return result;
}

/// One primitive with its arguments, and the reorders that bring the weights into its layout.
class Pass {
 public:
  /// Takes from `shared` what is there in the right layout, and adds the arguments that it makes.
  Pass(const Layer& layer, const dnnl::primitive_desc& plan, std::initializer_list<int> names, Arguments& shared)
      : primitive_(plan) {
    for (const int name : names) {
      const memory::desc wanted = plan.query_md(dnnl::query::exec_arg_md, name);
      if (!shared.contains(name)) shared[name] = filled(layer, wanted, 1);
      arguments_[name] = shared[name];
      if (shared[name].get_desc() == wanted) continue;
      arguments_[name] = memory(wanted, layer.engine);
      reorders_.emplace_back(dnnl::reorder(shared[name], arguments_[name]),
                             Arguments{{DNNL_ARG_FROM, shared[name]}, {DNNL_ARG_TO, arguments_[name]}});
    }
    arguments_[DNNL_ARG_SCRATCHPAD] = memory(plan.scratchpad_desc(), layer.engine);
  }

  void reorder_weights(const dnnl::stream& stream) const {
    for (const auto& [reorder, arguments] : reorders_) reorder.execute(stream, arguments);
  }

  void run(const dnnl::stream& stream) const { primitive_.execute(stream, arguments_); }

 private:
  dnnl::primitive primitive_;
  Arguments arguments_;
  std::vector<std::pair<dnnl::primitive, Arguments>> reorders_;
};

/// The weights that an optimizer would update, in Keras's layout.
Arguments weights_of(const Layer& layer) {
  const float limit = 1 / std::sqrt(static_cast<float>(layer.units));
  const auto plain = [&](const memory::desc& any) {
    return filled(layer, floats(any.get_dims(), Layout::ldigo), limit);
  };
  return {{DNNL_ARG_WEIGHTS_LAYER, plain(layer.kernel)},
          {DNNL_ARG_WEIGHTS_ITER, plain(layer.recurrent_kernel)},
          {DNNL_ARG_BIAS, filled(layer, layer.bias, limit)}};
}

template <class Step>
void measure(benchmark::State& state, dnnl::stream& stream, const Step& step) {
  trainkern::bench::measure(state, [&] {
    step();
    stream.wait();
  });
}

/// Weight reorders, forward and backward. The weights' gradients accumulate, and stay in oneDNN's layout.
template <class Cell, Type type = Type::f32>
void train(benchmark::State& state) {
  const Cell cell(state, type);
  dnnl::stream stream(cell.engine);
  Arguments shared = weights_of(cell);
  const Pass forward(cell, cell.forward(dnnl::prop_kind::forward_training),
                     {DNNL_ARG_SRC_LAYER, DNNL_ARG_WEIGHTS_LAYER, DNNL_ARG_WEIGHTS_ITER, DNNL_ARG_BIAS,
                      DNNL_ARG_DST_LAYER, DNNL_ARG_WORKSPACE},
                     shared);
  const Pass backward(cell, cell.backward(),
                      {DNNL_ARG_SRC_LAYER, DNNL_ARG_WEIGHTS_LAYER, DNNL_ARG_WEIGHTS_ITER, DNNL_ARG_BIAS,
                       DNNL_ARG_DST_LAYER, DNNL_ARG_WORKSPACE, DNNL_ARG_DIFF_SRC_LAYER, DNNL_ARG_DIFF_WEIGHTS_LAYER,
                       DNNL_ARG_DIFF_WEIGHTS_ITER, DNNL_ARG_DIFF_BIAS, DNNL_ARG_DIFF_DST_LAYER},
                      shared);
  measure(state, stream, [&] {
    for (const Pass* pass : {&forward, &backward}) {
      pass->reorder_weights(stream);
      pass->run(stream);
    }
  });
}

/// Forward alone, with weights that were reordered beforehand.
template <class Cell>
void infer(benchmark::State& state) {
  const Cell cell(state, Type::f32);
  dnnl::stream stream(cell.engine);
  Arguments shared = weights_of(cell);
  const Pass forward(
      cell, cell.forward(dnnl::prop_kind::forward_inference),
      {DNNL_ARG_SRC_LAYER, DNNL_ARG_WEIGHTS_LAYER, DNNL_ARG_WEIGHTS_ITER, DNNL_ARG_BIAS, DNNL_ARG_DST_LAYER}, shared);
  forward.reorder_weights(stream);
  measure(state, stream, [&] { forward.run(stream); });
}

/// oneDNN has no recurrent bf16 below AVX-512.
bool add_bf16_benchmarks() {
  const auto needed = static_cast<unsigned>(dnnl::cpu_isa::avx512_core);
  if ((static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & needed) != needed) return false;
  benchmark::RegisterBenchmark("onednn_lstm_train_bf16", train<Lstm, Type::bf16>)
      ->Apply(trainkern::bench::rnn_dropout_shapes);
  benchmark::RegisterBenchmark("onednn_gru_train_bf16", train<Gru, Type::bf16>)
      ->Apply(trainkern::bench::rnn_dropout_shapes);
  return true;
}
[[maybe_unused]] const bool has_bf16 = add_bf16_benchmarks();

}  // namespace

BENCHMARK(train<Lstm>)->Name("onednn_lstm_train")->Apply(trainkern::bench::rnn_dropout_shapes);
BENCHMARK(train<Gru>)->Name("onednn_gru_train")->Apply(trainkern::bench::rnn_dropout_shapes);
BENCHMARK(infer<Lstm>)->Name("onednn_lstm_infer")->Apply(trainkern::bench::rnn_inference_shapes);
BENCHMARK(infer<Gru>)->Name("onednn_gru_infer")->Apply(trainkern::bench::rnn_inference_shapes);
