#pragma once

// The arguments of the recurrent benchmarks, ours and the peers': steps, batch, inputs, units, threads.

#include <benchmark/benchmark.h>

#include <array>
#include <cstdint>
#include <initializer_list>

namespace trainkern::bench {

inline void add_rnn_shapes(benchmark::internal::Benchmark* family,
                           std::initializer_list<std::array<std::int64_t, 4>> shapes) {
  for (const auto& [steps, batch, inputs, units] : shapes) {
    for (const int threads : {1, 2}) family->Args({steps, batch, inputs, units, threads});
  }
  family->UseRealTime()->Unit(benchmark::kMillisecond);
}

inline void rnn_training_shapes(benchmark::internal::Benchmark* family) {
  add_rnn_shapes(family, {{100, 1, 64, 64},
                          {100, 16, 64, 128},
                          {35, 20, 200, 200},
                          {50, 64, 256, 256},
                          {35, 20, 650, 650},
                          {50, 64, 1024, 1024}});
}

/// Those, and two with longer sequences.
inline void rnn_dropout_shapes(benchmark::internal::Benchmark* family) {
  rnn_training_shapes(family);
  add_rnn_shapes(family, {{100, 32, 128, 384}, {70, 16, 512, 512}});
}

/// One sample with one input, on one thread.
inline void rnn_stream_shapes(benchmark::internal::Benchmark* family) {
  for (const int units : {16, 32, 64}) family->Args({4096, 1, 1, units, 1});
  family->UseRealTime()->Unit(benchmark::kMillisecond);
}

inline void rnn_inference_shapes(benchmark::internal::Benchmark* family) {
  add_rnn_shapes(family, {{100, 1, 64, 64},
                          {50, 1, 256, 256},
                          {50, 1, 1024, 1024},
                          {100, 64, 64, 128},
                          {50, 64, 256, 256},
                          {50, 64, 1024, 1024}});
}

}  // namespace trainkern::bench
