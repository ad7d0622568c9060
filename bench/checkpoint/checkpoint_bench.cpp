// Saves and loads of 1 GB in the folder for temporary files, whose pages stay cached. The arguments are the width of
// a hash table, or 0 for dense weights, and the threads, which checkpoints do not use.

#include <fcntl.h>
#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <memory>
#include <string>

#include "support/data.hpp"
#include "trainkern/checkpoint.hpp"
#include "trainkern/trainkern.hpp"

namespace trainkern::bench {
namespace {

constexpr Index file_bytes = 1'000'000'000;

struct TemporaryFile {
  ~TemporaryFile() { ::unlink(path.c_str()); }
  std::filesystem::path path =
      std::filesystem::temp_directory_path() / ("trainkern-bench-" + std::to_string(::getpid()));
};

struct DenseWeights : Module {
  Parameter<float> weights{*this, "weights", file_bytes / 4000, 1000};
};

/// A table has no keys yet.
std::unique_ptr<Module> empty_model(Index width) {
  if (width == 0) return std::make_unique<DenseWeights>();
  return std::make_unique<HashEmbeddingLayer<float>>(width);
}

std::unique_ptr<Module> full_model(Index width) {
  if (width == 0) {
    auto model = std::make_unique<DenseWeights>();
    Array row(1, model->weights.cols());
    model->weights.edit().eigen().rowwise() = row.view().row(0).eigen();
    return model;
  }
  auto model = std::make_unique<HashEmbeddingLayer<float>>(width);
  const Index keys = file_bytes / (3 * 8 + 3 * 4 * width);
  model->table().reserve(keys);
  for (std::int64_t key = 0; key < keys; ++key) model->table().find_or_insert(key);
  return model;
}

template <class Call>
void time_call(benchmark::State& state, const Call& call) {
  const auto start = std::chrono::steady_clock::now();
  call();
  state.SetIterationTime(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
}

/// Removing the file of the turn before is not timed, on either side.
template <class Write>
void time_writes(benchmark::State& state, const Write& write) {
  for ([[maybe_unused]] auto iteration : state) {
    const TemporaryFile file;
    time_call(state, [&] { write(file.path); });
  }
}

void write_and_sync(const std::filesystem::path& path, const float* values) {
  const detail::Descriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0600));
  detail::transfer_all("plain_write", "write", file_bytes, [&](Index done, std::size_t count) {
    return ::write(file.get(), reinterpret_cast<const char*>(values) + done, count);
  });
  ::fsync(file.get());
}

void checkpoint_save(benchmark::State& state) {
  const auto model = full_model(state.range(0));
  time_writes(state, [&](const std::filesystem::path& path) { save(path, *model); });
}

void plain_write(benchmark::State& state) {
  Array values(1, file_bytes / 4);
  time_writes(state, [&](const std::filesystem::path& path) { write_and_sync(path, values.view().data()); });
}

/// As in a resume, each load fills a model that has just been built: a table still has to get its memory.
void checkpoint_load(benchmark::State& state) {
  const TemporaryFile file;
  save(file.path, *full_model(state.range(0)));
  for ([[maybe_unused]] auto iteration : state) {
    const auto model = empty_model(state.range(0));
    time_call(state, [&] { load(file.path, *model); });
  }
}

/// As in a rollback, the table has its memory.
void checkpoint_reload(benchmark::State& state) {
  const TemporaryFile file;
  const auto model = full_model(state.range(0));
  save(file.path, *model);
  for ([[maybe_unused]] auto iteration : state) time_call(state, [&] { load(file.path, *model); });
}

enum class Memory { in_use, fresh };

template <Memory memory>
void plain_read(benchmark::State& state) {
  const TemporaryFile file;
  Array values(1, file_bytes / 4);
  write_and_sync(file.path, values.view().data());
  for ([[maybe_unused]] auto iteration : state) {
    detail::Buffer<float> fresh;
    if (memory == Memory::fresh) fresh.resize_for_overwrite(file_bytes / 4);
    float* const out = memory == Memory::fresh ? fresh.data() : values.view().data();
    time_call(state, [&] { detail::InputFile("plain_read", file.path).read(0, file_bytes, out); });
  }
}

void three_times(benchmark::internal::Benchmark* family) {
  family->UseManualTime()->Unit(benchmark::kMicrosecond)->Iterations(3);
}
void dense(benchmark::internal::Benchmark* family) { family->Args({0, 1}); }
void tables(benchmark::internal::Benchmark* family) { family->Args({16, 1})->Args({64, 1}); }

BENCHMARK(checkpoint_save)->Apply(three_times)->Apply(dense)->Apply(tables);
BENCHMARK(plain_write)->Apply(three_times)->Apply(dense);
BENCHMARK(checkpoint_load)->Apply(three_times)->Apply(dense)->Apply(tables);
BENCHMARK(checkpoint_reload)->Apply(three_times)->Apply(tables);
BENCHMARK(plain_read<Memory::in_use>)->Name("plain_read")->Apply(three_times)->Apply(dense);
BENCHMARK(plain_read<Memory::fresh>)->Name("plain_read_fresh")->Apply(three_times)->Apply(dense);

}  // namespace
}  // namespace trainkern::bench
