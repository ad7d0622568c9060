// Incremental saves of a table under Adam, in the folder for temporary files. The arguments are its rows, its width,
// and the threads, which checkpoints do not use.

#include <cstdint>
#include <filesystem>
#include <numeric>
#include <random>
#include <string>
#include <system_error>
#include <type_traits>
#include <vector>

#include "support/data.hpp"
#include "support/ids.hpp"
#include "trainkern/checkpoint.hpp"
#include "trainkern/trainkern.hpp"

namespace trainkern::bench {
namespace {

namespace fs = std::filesystem;

struct TemporaryFolder {
  TemporaryFolder() { fs::create_directory(path); }
  ~TemporaryFolder() {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  }

  [[nodiscard]] double bytes() const {
    std::uintmax_t sum = 0;
    for (const fs::directory_entry& entry : fs::directory_iterator(path)) sum += entry.file_size();
    return static_cast<double>(sum);
  }

  fs::path path = fs::temp_directory_path() / ("trainkern-bench-" + std::to_string(std::random_device()()));
};

/// A hash table has the default counts for admission.
template <class Table>
class TrainedTable {
  static constexpr bool is_hashed = !std::is_same_v<Table, Embedding<float>>;

 public:
  explicit TrainedTable(const benchmark::State& state)
      : table(make(state)),
        rows_(state.range(0)),
        ids_(static_cast<std::size_t>(rows_ / 100)),
        grads_(rows_ / 100, state.range(1)) {
    for (int turn = 0; turn < 100; ++turn) change_a_hundredth();
  }

  /// The rows are scattered. A hash table also counts as many keys that come once.
  void change_a_hundredth() {
    for (std::int64_t& id : ids_) id = next_++ * 1'000'003 % rows_;
    if constexpr (is_hashed) {
      for (int sighting = 0; sighting < 2; ++sighting) table.forward(ids_, grads_.view());
    }
    clear_grads(table);
    table.backward(ids_, grads_.view());
    adam.step();
    if constexpr (is_hashed) {
      std::iota(ids_.begin(), ids_.end(), rows_ + next_);
      table.forward(ids_, grads_.view());
    }
  }

  Table table;
  Adam adam{table};

 private:
  static Table make(const benchmark::State& state) {
    if constexpr (is_hashed) {
      return Table(state.range(1), {.admit_after = 2});
    } else {
      return Table(state.range(0), state.range(1), SeedGenerator(1));
    }
  }

  Index rows_, next_ = 0;
  std::vector<std::int64_t> ids_;
  Array<float> grads_;
};

/// The counters are a link's share of the time and of the bytes of a whole save, which runs in turn with it; and the
/// time of a load of the final chain over that of the whole file. Removing a whole file is not timed.
template <class Table>
void incremental_save(benchmark::State& state) {
  TrainedTable<Table> run(state);
  const TemporaryFolder chain, whole;
  save(chain.path / "model", run.table, &run.adam, {.incremental = true});
  const double first_bytes = chain.bytes();
  std::vector<double> link_times, whole_times;
  for ([[maybe_unused]] auto iteration : state) {
    run.change_a_hundredth();
    Stopwatch watch;
    save(chain.path / "model", run.table, &run.adam, {.incremental = true});
    link_times.push_back(watch.lap());
    state.SetIterationTime(link_times.back());
    if (link_times.size() % 5 > 0) continue;
    fs::remove(whole.path / "model");
    watch.lap();
    save(whole.path / "model", run.table, &run.adam);
    whole_times.push_back(watch.lap());
  }
  state.counters["time_share"] = median(link_times) / median(whole_times);
  state.counters["byte_share"] = (chain.bytes() - first_bytes) / static_cast<double>(link_times.size()) / whole.bytes();
  const auto load_time = [&](const TemporaryFolder& folder) {
    Stopwatch watch;
    load(folder.path / "model", run.table, &run.adam);
    return watch.lap();
  };
  std::vector<double> load_ratios(3);
  for (double& ratio : load_ratios) ratio = load_time(chain) / load_time(whole);
  state.counters["load_ratio"] = median(load_ratios);
}

/// The counter "ratio" is the time of a lookup and a step that mark their rows for the next link, over that of the same
/// on a table that was never saved.
template <class Table>
void marking_step(benchmark::State& state) {
  constexpr Index batch = 8192;
  TrainedTable<Table> saved(state), never_saved(state);
  const TemporaryFolder folder;
  save(folder.path / "model", saved.table, &saved.adam, {.incremental = true});
  FreshIds ids(state.range(0), batch);
  Array rows(batch, state.range(1));
  const auto step = [&](TrainedTable<Table>& run) {
    const auto some = ids.next();
    clear_grads(run.table);
    run.table.forward(some, rows.view());
    run.table.backward(some, rows.view());
    run.adam.step();
  };
  measure_against(
      state, [&] { step(saved); }, [&] { step(never_saved); });
}

void many_steps(benchmark::internal::Benchmark* family) {
  family->Args({1'000'000, 16, 1})->UseRealTime()->Unit(benchmark::kMicrosecond)->Iterations(300);
}

void twenty_links(benchmark::internal::Benchmark* family) {
  family->Args({1'000'000, 16, 1})->Args({1'000'000, 64, 1});
  family->UseManualTime()->Unit(benchmark::kMicrosecond)->Iterations(20);
}

BENCHMARK(incremental_save<Embedding<float>>)->Name("incremental_save_plain")->Apply(twenty_links);
BENCHMARK(incremental_save<HashEmbeddingLayer<float>>)->Name("incremental_save_hashed")->Apply(twenty_links);
BENCHMARK(marking_step<Embedding<float>>)->Name("marking_step_plain")->Apply(many_steps);
BENCHMARK(marking_step<HashEmbeddingLayer<float>>)->Name("marking_step_hashed")->Apply(many_steps);

}  // namespace
}  // namespace trainkern::bench
