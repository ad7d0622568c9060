#pragma once

// Runs the instructions of a traced cell. Each goes over a tile of records before the next starts, so its dispatch is
// repaid even in a small cell, and the tile's values stay in the first-level cache.

#include <algorithm>
#include <array>
#include <cstddef>

#include "trainkern/nn/cpu/norm.hpp"
#include "trainkern/rnn/cpu/records.hpp"
#include "trainkern/simd/exp_log.hpp"

namespace trainkern::detail {

/// The records that the instructions are running over, with their states, scratch and constants.
template <class T>
struct ProgramTile {
  const EquationJob<T>& job;
  Index count = 0;
  std::array<std::array<T*, max_records_per_tile>, 4> rows;  // by Area and record
  std::array<Place, max_records_per_tile> places;

  /// Where a location lies for each record.
  struct Column {
    T* const* rows;
    Index offset;
    TRAINKERN_DETAIL_INLINE T* operator[](Index r) const { return rows[r] + offset; }
  };

  explicit ProgramTile(const EquationJob<T>& its_job) : job(its_job) {
    for (Index r = 0; r < job.tile_rows; ++r) {
      row(Area::scratch, r) = job.scratch[r];
      row(Area::constants, r) = const_cast<T*>(job.constants);  // no instruction writes there
    }
  }

  /// Appends a record of the job, unless its sample belongs to another task.
  void add(Index record) {
    const Place place = job.records.places[record];
    if (place.sample < job.samples.begin || place.sample >= job.samples.end) return;
    row(Area::record, count) = job.records.rows[record];
    row(Area::state, count) = job.states[place.sample];
    places[static_cast<std::size_t>(count++)] = place;
  }

  [[nodiscard]] Column at(Location location) const {
    return {rows[static_cast<std::size_t>(location.area)].data(), location.offset};
  }
  [[nodiscard]] Place place(Index r) const { return places[static_cast<std::size_t>(r)]; }

 private:
  T*& row(Area area, Index r) { return rows[static_cast<std::size_t>(area)][static_cast<std::size_t>(r)]; }
};

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/rnn/program/interpreter.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

/// Which operations the interpreter is compiled with: `of_gates` has just those that an LSTM or a GRU needs.
enum class Repertoire { of_gates, whole };

/// The backward pass takes the records from the last to the first, as it takes the steps.
template <class T, Pass pass, Repertoire repertoire>
void run_program(Isa isa, const EquationJob<T>& job) {
  ProgramTile<T> tile(job);
  for (Index done = 0; done < job.records.count;) {
    for (tile.count = 0; tile.count < job.tile_rows && done < job.records.count; ++done)
      tile.add(pass == Pass::forward ? done : job.records.count - 1 - done);
    dispatch(isa, [&](auto target) {
      for (const Instruction& instruction : pass == Pass::forward ? job.stage.forward : job.stage.backward) {
        if (run_gate_instruction(target, tile, instruction)) continue;
        if constexpr (repertoire == Repertoire::whole) run_other_instruction(target, tile, instruction);
      }
    });
  }
}

}  // namespace trainkern::detail
