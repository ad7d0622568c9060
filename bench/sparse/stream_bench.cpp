// Hash tables on an endless stream of keys.

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

#include "support/data.hpp"
#include "trainkern/sparse.hpp"

namespace trainkern::bench {
namespace {

constexpr Index stream_cols = 16, stream_batch = 8192;

/// Batches of keys that never come again.
class NewKeys {
 public:
  std::vector<std::int64_t>& next() {
    for (std::int64_t& key : keys_) key = static_cast<std::int64_t>(detail::hash_key(count_++) >> 1);
    return keys_;
  }

 private:
  std::vector<std::int64_t> keys_ = std::vector<std::int64_t>(stream_batch);
  std::int64_t count_ = 0;
};

/// The argument is the number of keys that come once. Beside them, each of 100,000 frequent keys comes in every
/// hundredth batch, and the table has rows for 200,000.
void stream_of_rare_keys(benchmark::State& state) {
  constexpr Index frequent = 100'000, frequent_a_batch = 1000, stretch = 500;
  for ([[maybe_unused]] auto iteration : state) {
    HashEmbedding<float> table(stream_cols, {.max_rows = 2 * frequent, .admit_after = 2, .evict_when_full = true});
    NewKeys rare;
    std::vector<std::int64_t> keys(stream_batch + frequent_a_batch);
    Array rows(std::ssize(keys), stream_cols);
    const Index batches = detail::ceil_div(state.range(0), stream_batch);
    Index admitted = 0, in_stretch = 0, most_in_a_stretch = 0, rows_lost = 0;
    std::vector<bool> had_row(frequent);
    for (Index batch = 0; batch < batches; ++batch) {
      const auto first_frequent = std::ranges::copy(rare.next(), keys.begin()).out;
      std::iota(first_frequent, keys.end(), batch * frequent_a_batch % frequent - frequent);
      for (auto key = first_frequent; key != keys.end(); ++key) {
        const bool has_row = table.contains(*key);
        auto had = had_row[static_cast<std::size_t>(*key + frequent)];
        if (had && !has_row) ++rows_lost;
        had = has_row;
      }
      table.lookup_or_insert(keys, rows.view());
      const Index new_rows = std::count_if(keys.begin(), first_frequent, [&](auto key) { return table.contains(key); });
      table.step(keys, rows.view());
      admitted += new_rows;
      in_stretch = (batch % stretch == 0 ? 0 : in_stretch) + new_rows;
      most_in_a_stretch = std::max(most_in_a_stretch, in_stretch);
    }
    state.counters["admitted"] = static_cast<double>(admitted) / static_cast<double>(batches * stream_batch);
    state.counters["worst_of_4M"] = static_cast<double>(most_in_a_stretch) / (stretch * stream_batch);
    state.counters["frequent_with_row"] = static_cast<double>(std::ranges::count(had_row, true));
    state.counters["frequent_rows_lost"] = static_cast<double>(rows_lost);
    state.counters["bytes"] = static_cast<double>(table.bytes());
  }
}

/// The time to evict a batch's worth of keys from a table of that many, whose ages lie in no order of their rows.
void evict_oldest(benchmark::State& state) {
  const Index size = state.range(0);
  HashEmbedding<float> table(stream_cols);
  table.reserve(size);
  NewKeys fresh;
  HashRows<float> rows{.weights = std::vector<float>(stream_batch * stream_cols)};
  while (table.size() + stream_batch <= size) {
    rows.keys = fresh.next();
    rows.last_touched = rows.keys;
    for (std::int64_t& step : rows.last_touched) step = -(step % (size / stream_batch));
    table.import_rows(rows);
  }
  for ([[maybe_unused]] auto iteration : state) table.evict_to(table.size() - stream_batch);
  state.SetItemsProcessed(state.iterations() * stream_batch);
}

BENCHMARK(stream_of_rare_keys)->Args({200'000'000, 1})->UseRealTime()->Unit(benchmark::kMillisecond)->Iterations(1);
BENCHMARK(evict_oldest)
    ->Args({2'000'000, 1})
    ->Args({20'000'000, 1})
    ->UseRealTime()
    ->Unit(benchmark::kMicrosecond)
    ->Iterations(20);

}  // namespace
}  // namespace trainkern::bench
