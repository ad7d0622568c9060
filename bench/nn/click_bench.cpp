// A training step of a click model of DLRM's form. Arguments: batch, threads.

#include "support/click_step.hpp"
#include "support/ids.hpp"

namespace trainkern::bench {
namespace {

void click_step(benchmark::State& state) {
  const Index batch = state.range(0);
  Threads threads(state.range(1));
  ClickModel model(batch);
  model.set_context(threads.context());
  FreshIds ids(click_rows, batch, Draw::zipf);
  Array<> x(batch, ClickModel::counts), labels(batch, 1);
  x.view().eigen() = x.view().eigen().cwiseAbs();
  labels.view().eigen() = (labels.view().eigen().array() > 0.5F).cast<float>();

  Stopwatch watch;
  measure(state, [&] { benchmark::DoNotOptimize(model.step(x.view(), ids.next(), labels.view())); });
  state.counters["outside_percent"] = 100 * model.seconds_outside / watch.lap();
}
BENCHMARK(click_step)->Args({2048, 1})->Args({2048, 2})->UseRealTime()->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace trainkern::bench
