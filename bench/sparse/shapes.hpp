#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>

#include "support/data.hpp"
#include "support/ids.hpp"

namespace trainkern::bench {

/// The arguments of the sparse benchmarks.
struct SparseShape {
  Index rows, cols, ids, threads;
  explicit SparseShape(const benchmark::State& state)
      : rows(state.range(0)), cols(state.range(1)), ids(state.range(2)), threads(state.range(3)) {}
};

inline void add_sparse_shapes(benchmark::internal::Benchmark* family,
                              std::initializer_list<std::array<std::int64_t, 3>> shapes) {
  for (const auto& [rows, cols, ids] : shapes) {
    for (const int threads : {1, 2}) family->Args({rows, cols, ids, threads});
  }
  // A fixed count, since each trial run would set gigabytes up again.
  family->UseRealTime()->Unit(benchmark::kMicrosecond)->Iterations(200);
}

inline void table_shapes(benchmark::internal::Benchmark* family) {
  add_sparse_shapes(family, {{4'000'000, 16, 65536}, {2'000'000, 64, 65536}, {1'000'000, 128, 8192}});
}

/// The base shape; ten times its rows; ten times its ids.
inline void scaling_shapes(benchmark::internal::Benchmark* family) {
  add_sparse_shapes(family, {{4'000'000, 16, 8192}, {40'000'000, 16, 8192}, {4'000'000, 16, 81920}});
}

inline void base_shape(benchmark::internal::Benchmark* family) { add_sparse_shapes(family, {{4'000'000, 16, 8192}}); }

}  // namespace trainkern::bench
