// The model of examples/session_recommender on random items. Arguments: items, threads.

#include <cstddef>
#include <vector>

#include "session_recommender/model.hpp"
#include "support/data.hpp"

namespace trainkern::bench {
namespace {

namespace sessions = session_recommender;

/// Every fourth window is cut short, which pads about as much as MovieLens's histories do.
void session_step(benchmark::State& state) {
  constexpr std::size_t full = sessions::most_steps + 1;
  const auto items = random_ids(sessions::batch_size * full, state.range(0));
  std::vector<sessions::Window> windows;
  for (std::size_t i = 0; i < sessions::batch_size; ++i)
    windows.emplace_back(items.data() + i * full, i % 4 == 0 ? 2 + 3 * i / 4 : full);
  const sessions::Batch batch(windows);

  sessions::Model model(state.range(0), {}, SeedGenerator(1));
  Adam adam(model);
  sessions::use_adamw(adam);
  Threads threads(state.range(1));
  model.set_context(threads.context());
  measure(state, [&] {
    clear_grads(model);
    benchmark::DoNotOptimize(model.learn(batch, {}));
    adam.step();
  });
}
BENCHMARK(session_step)->Args({9724, 1})->Args({9724, 2})->UseRealTime()->Unit(benchmark::kMillisecond);

/// From a full window of ids to the top ten.
void session_request(benchmark::State& state) {
  const auto items = random_ids(sessions::most_steps + 1, state.range(0));
  const sessions::Window window = items;
  sessions::Model model(state.range(0), {}, SeedGenerator(1));
  Matrix<sessions::Item> best(1, 10);
  Threads threads(state.range(1));
  model.set_context(threads.context());
  measure(state, [&] { model.recommend(sessions::Batch({&window, 1}), best); });
}
BENCHMARK(session_request)->Args({9724, 1})->Args({9724, 2})->UseRealTime()->Unit(benchmark::kMicrosecond);

}  // namespace
}  // namespace trainkern::bench
