// The arguments are the number of parameters, the weights of each, and the threads.

#include <algorithm>
#include <array>

#include "support/data.hpp"
#include "trainkern/trainkern.hpp"

namespace trainkern::bench {
namespace {

struct Layer : Module {
  explicit Layer(MatrixView<const float> values) : weights(*this, "weights", values.size()) {
    weights.edit().eigen() = values.eigen();
    weights.edit_grad().eigen() = values.eigen();
  }
  Parameter<float> weights;
};

template <class Optimizer, class Options>
void time_step(benchmark::State& state, const Options& options) {
  Array values(1, state.range(1));
  Module model;
  TrackedVector<Layer> layers(model, "layers");
  layers.resize(static_cast<std::size_t>(state.range(0)), values.view());
  Optimizer optimizer(model, options);
  optimizer.set_group("layers.*0.weights", {.weight_decay = 0});
  Threads threads(state.range(2));
  measure(state, [&] { optimizer.step(threads.context()); });
}

template <bool checked>
void dense_adam(benchmark::State& state) {
  time_step<Adam>(state, AdamOptions{.weight_decay = 0.01, .check_finite = checked});
}

template <bool checked>
void dense_sgd(benchmark::State& state) {
  time_step<Sgd>(state, SgdOptions{.check_finite = checked});
}

template <bool checked>
void dense_sgd_momentum(benchmark::State& state) {
  time_step<Sgd>(state, SgdOptions{.momentum = 0.9, .nesterov = true, .weight_decay = 0.01, .check_finite = checked});
}

/// Adds the gradient to each of the first `count` arrays, in whole cache lines.
#if defined(__x86_64__) && !defined(__clang__)
[[gnu::target_clones("avx512f", "avx2", "default")]]
#endif
void add_gradient(const std::array<float*, 3>& arrays, std::size_t count, const float* gradient, detail::Range range) {
  constexpr Index line = 16;
  for (Index i = range.begin; i < range.end; i += line) {
    float g[line];
    std::copy_n(gradient + i, line, g);
    for (std::size_t array = 0; array < count; ++array) {
      float* const values = arrays[array] + i;
      for (Index k = 0; k < line; ++k) values[k] += g[k];
    }
  }
}

/// The limit: one pass that reads a gradient, and reads and writes the weights and their slots, all in single arrays.
template <std::size_t slots>
void bare_pass(benchmark::State& state) {
  const Index size = state.range(0) * state.range(1);
  Array gradient(1, size), weights(1, size), first(slots >= 1 ? 1 : 0, size), second(slots >= 2 ? 1 : 0, size);
  const std::array arrays{weights.view().data(), first.view().data(), second.view().data()};
  Threads threads(state.range(2));
  measure(state, [&] {
    detail::for_each_share(
        threads.context(), {.size = size, .tasks = state.range(2), .grain = 16},
        [&](detail::Range share) { add_gradient(arrays, 1 + slots, gradient.view().data(), share); });
  });
}

void model_shapes(benchmark::internal::Benchmark* family) {
  for (const auto& [parameters, weights] : {std::pair{1, 16'000'000}, {10'000, 16}, {10'000, 64}}) {
    for (const int threads : {1, 2}) family->Args({parameters, weights, threads});
  }
  family->UseRealTime()->Unit(benchmark::kMicrosecond);
}

BENCHMARK(dense_adam<true>)->Name("dense_adam")->Apply(model_shapes);
BENCHMARK(dense_adam<false>)->Name("dense_adam_unchecked")->Apply(model_shapes);
BENCHMARK(bare_pass<2>)->Name("dense_adam_traffic")->Apply(model_shapes);
BENCHMARK(dense_sgd_momentum<true>)->Name("dense_sgd_momentum")->Apply(model_shapes);
BENCHMARK(dense_sgd_momentum<false>)->Name("dense_sgd_momentum_unchecked")->Apply(model_shapes);
BENCHMARK(bare_pass<1>)->Name("dense_sgd_momentum_traffic")->Apply(model_shapes);
BENCHMARK(dense_sgd<true>)->Name("dense_sgd")->Apply(model_shapes);
BENCHMARK(dense_sgd<false>)->Name("dense_sgd_unchecked")->Apply(model_shapes);
BENCHMARK(bare_pass<0>)->Name("dense_sgd_traffic")->Apply(model_shapes);

}  // namespace
}  // namespace trainkern::bench
