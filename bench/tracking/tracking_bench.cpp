// Each benchmark handles as many objects as its argument says, so a steady items_per_second means linear time.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <random>
#include <vector>

#include "trainkern/tracking.hpp"

namespace {

using namespace trainkern;

struct Variable : Trackable {};

struct Scale : Module {
  Parameter<float> gain{*this, "gain", 1};
};

struct Stack : Module {
  TrackedVector<Scale> layers{*this, "layers"};
};

template <class T>
std::vector<std::shared_ptr<T>> make_objects(const benchmark::State& state) {
  std::vector<std::shared_ptr<T>> objects(static_cast<std::size_t>(state.range(0)));
  for (auto& object : objects) object = std::make_shared<T>();
  return objects;
}

/// Times `measured` alone, after `prepare` has made the state that it starts from.
template <class Prepare, class Measured>
void measure(benchmark::State& state, Prepare prepare, Measured measured) {
  for ([[maybe_unused]] auto iteration : state) {
    state.PauseTiming();
    prepare();
    state.ResumeTiming();
    measured();
  }
  state.SetItemsProcessed(state.iterations() * state.range(0));
  state.SetComplexityN(state.range(0));
}

struct Variables {
  explicit Variables(const benchmark::State& state) : objects(make_objects<Variable>(state)) {
    tracker.add_store<Variable>("variables");
  }
  void track() {
    for (const auto& object : objects) tracker.track(object);
  }
  void untrack() {
    for (const auto& object : objects) tracker.untrack(object);
  }

  std::vector<std::shared_ptr<Variable>> objects;
  Tracker tracker;
};

void track(benchmark::State& state) {
  Variables all(state);
  measure(
      state, [&] { all.untrack(); }, [&] { all.track(); });
}

void untrack(benchmark::State& state) {
  Variables all(state);
  measure(
      state, [&] { all.track(); }, [&] { all.untrack(); });
}

/// No order of removal may need a search. This one also misses the cache at every step.
void untrack_shuffled(benchmark::State& state) {
  Variables all(state);
  auto shuffled = all.objects;
  std::shuffle(shuffled.begin(), shuffled.end(), std::mt19937(1));
  measure(
      state, [&] { all.track(); },
      [&] {
        for (const auto& object : shuffled) all.tracker.untrack(object);
      });
}

void list_store(benchmark::State& state) {
  Variables all(state);
  all.track();
  measure(
      state, [] {}, [&] { benchmark::DoNotOptimize(all.tracker.store<Variable>("variables")); });
}

void add_modules(benchmark::State& state) {
  const auto layers = make_objects<Scale>(state);
  Stack model;
  measure(
      state, [&] { model.layers.clear(); },
      [&] {
        for (const auto& layer : layers) model.layers.push_back(layer);
      });
}

/// The first listing after a change, which walks the tree and makes the paths.
void list_parameters(benchmark::State& state) {
  Stack model;
  model.layers.resize(static_cast<std::size_t>(state.range(0)));
  measure(
      state, [&] { model.layers.set(0, model.layers.share(0)); },
      [&] { benchmark::DoNotOptimize(model.named_parameters<float>()); });
}

void sizes(benchmark::internal::Benchmark* benchmark) {
  benchmark->RangeMultiplier(10)->Range(1000, 1'000'000)->Complexity(benchmark::oN)->UseRealTime();
  benchmark->Unit(benchmark::kMicrosecond);
}

BENCHMARK(track)->Apply(sizes);
BENCHMARK(untrack)->Apply(sizes);
BENCHMARK(untrack_shuffled)->Apply(sizes);
BENCHMARK(list_store)->Apply(sizes);
BENCHMARK(add_modules)->Apply(sizes);
BENCHMARK(list_parameters)->Apply(sizes);

}  // namespace
