// A model of many threads, for a machine that lacks them. The last argument is their number.
//
// The counters are the gain over one thread, the share of one thread's step that stays serial, and the rounds of a
// step. The label has the same for each part of the step. The model knows nothing of shared caches, memory's bandwidth
// or lines that move between cores.

#include <algorithm>
#include <array>
#include <cstdio>
#include <string>
#include <vector>

#include "support/steps.hpp"

namespace trainkern::bench {
namespace {

/// In seconds, but for the rounds.
struct Cost {
  double serial = 0, in_rounds = 0, rounds = 0;

  [[nodiscard]] double total() const { return serial + in_rounds; }
};

/// Runs a round's tasks in turn, and charges it what its longest thread would take, and 3 microseconds.
class ModelledThreads final : public Executor {
 public:
  explicit ModelledThreads(std::int64_t count) : busy_(static_cast<std::size_t>(count)) {}

  [[nodiscard]] int concurrency() const override { return static_cast<int>(busy_.size()); }

  /// Of more tasks than threads, each goes to the thread that is free first.
  void run(Index n, TaskRef task) override {
    constexpr double round_seconds = 3e-6;
    cost_.serial += watch_.lap();
    std::fill(busy_.begin(), busy_.end(), 0.0);
    for (Index i = 0; i < n; ++i) {
      double& thread = *std::min_element(busy_.begin(), busy_.end());
      watch_.lap();
      task(i);
      thread += watch_.lap();
    }
    cost_.in_rounds += *std::max_element(busy_.begin(), busy_.end()) + round_seconds;
    ++cost_.rounds;
    watch_.lap();
  }

  /// The cost of each part of one step.
  template <class Model>
  std::array<Cost, part_names.size()> step(Model& model) {
    std::array<Cost, part_names.size()> parts;
    model.set_context({.executor = concurrency() > 1 ? this : nullptr});
    cost_ = Cost{};
    watch_.lap();
    model.step([&](Part part) {
      Cost& sum = parts[static_cast<std::size_t>(part)];
      sum.serial += cost_.serial + watch_.lap();
      sum.in_rounds += cost_.in_rounds;
      sum.rounds += cost_.rounds;
      cost_ = Cost{};
    });
    return parts;
  }

 private:
  std::vector<double> busy_;
  Stopwatch watch_;
  Cost cost_;
};

using Steps = std::vector<std::array<Cost, part_names.size()>>;

/// The median over the steps, since one interrupt in any task lengthens a round.
Cost typical(const Steps& steps, std::size_t part) {
  const auto of = [&](double Cost::*field) {
    std::vector<double> values;
    for (const auto& step : steps) values.push_back(step[part].*field);
    return median(values);
  };
  return {.serial = of(&Cost::serial), .in_rounds = of(&Cost::in_rounds), .rounds = of(&Cost::rounds)};
}

std::string line_of(const char* name, const Cost& one, const Cost& many) {
  std::array<char, 128> line{};
  static_cast<void>(std::snprintf(line.data(), line.size(), "\n  %-10s %11.3f %11.3f %9.3f %6.1f %7.0f", name,
                                  1e3 * one.total(), 1e3 * many.total(), 1e3 * many.serial, one.total() / many.total(),
                                  many.rounds));
  return line.data();
}

template <class Model, std::size_t threads_argument>
void modelled(benchmark::State& state) {
  ModelledThreads one(1), many(state.range(threads_argument));
  Model model(state);
  Steps of_one, of_many;
  one.step(model);
  many.step(model);
  for ([[maybe_unused]] auto iteration : state) {
    of_one.push_back(one.step(model));
    of_many.push_back(many.step(model));
  }

  std::string table = "\n  ms          one thread    modelled    serial   gain  rounds";
  Cost alone, shared;
  for (std::size_t part = 0; part < part_names.size(); ++part) {
    const Cost part_alone = typical(of_one, part), part_shared = typical(of_many, part);
    if (part_alone.total() == 0) continue;
    table += line_of(part_names[part], part_alone, part_shared);
    alone.serial += part_alone.serial;
    shared.serial += part_shared.serial;
    shared.in_rounds += part_shared.in_rounds;
    shared.rounds += part_shared.rounds;
  }
  state.SetLabel(table + line_of("step", alone, shared));
  state.counters["gain"] = alone.total() / shared.total();
  state.counters["serial_percent"] = 100 * shared.serial / alone.total();
  state.counters["rounds"] = shared.rounds;
}

constexpr std::array modelled_counts{4, 16, 64};

void modelled_words(benchmark::internal::Benchmark* family) {
  for (const int threads : modelled_counts) add_word_models(family, threads);
  family->Iterations(5)->Unit(benchmark::kMillisecond);
}

void modelled_sessions(benchmark::internal::Benchmark* family) {
  for (const int threads : modelled_counts) family->Args({session_items, threads});
  family->Iterations(5)->Unit(benchmark::kMillisecond);
}

BENCHMARK(modelled<ClippedWordModel, 3>)->Name("modelled_words")->Apply(modelled_words);
BENCHMARK(modelled<SessionModel, 1>)->Name("modelled_sessions")->Apply(modelled_sessions);

}  // namespace
}  // namespace trainkern::bench
