#pragma once

// The merge of a batch of ids into a list, on any number of threads.

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

#include "trainkern/core/key_index.hpp"
#include "trainkern/core/parallel.hpp"

namespace trainkern::detail {

/// The ids that get no place.
struct SkippedIds {
  bool minus_one = false;
  std::optional<std::int64_t> padding = {};

  [[nodiscard]] bool has(std::int64_t id) const { return (minus_one && id == no_row) || padding == id; }
};

/// Finds the place of each position's id in a list of distinct ids, to which it adds the new ones in order of arrival.
struct IdPlaces {
  KeyIndex<std::uint64_t> index;  ///< Of the list, with room for all positions.
  std::int64_t* list;             ///< The distinct ids, with room for all positions.
  Index listed;                   ///< How many the list has so far.
  Index* places;                  ///< The result, one for each position.
  Index* entries;                 ///< Scratch, one for each position.

  /// A skipped id gets no_row. Returns the new length of the list.
  template <class Id>
  Index find(const Id* ids, Index positions, const SkippedIds& skipped, const Context& context) const {
    // The three rounds and the atomic writes cost about what two or three threads gain, unless the index outgrows the
    // cache.
    constexpr Index task_size = 1024;
    const Index tasks = std::min(task_count(context, positions, task_size), most_tasks);
    const bool threads_gain = tasks >= 4 || (tasks > 1 && positions >= 32 * task_size);
    return threads_gain ? find_on_threads(ids, positions, skipped, tasks, context)
                        : find_serially(*this, ids, positions, skipped);
  }

 private:
  static constexpr Index most_tasks = 256;

  /// Its arguments are copies, so that the compiler knows that no store changes them.
  template <class Id>
  TRAINKERN_DETAIL_NOINLINE static Index find_serially(IdPlaces merge, const Id* ids, Index positions,
                                                       SkippedIds skipped) {
    auto [index, list, listed, places, entries] = merge;
    const auto id_of = [first = list](Index place) { return first[place]; };
    for (Index i = 0; i < positions; ++i) {
      const Index place = skipped.has(ids[i]) ? no_row : index.find_or_add(ids[i], listed, id_of);
      if (place == listed) list[listed++] = ids[i];
      places[i] = place;
    }
    return listed;
  }

  /// Each task has a run of positions. First they all enter their ids into the index, where the earliest position of a
  /// new id wins. Then each counts its winners, and last those counts give every new id its place.
  template <class Id>
  TRAINKERN_DETAIL_NOINLINE Index find_on_threads(const Id* ids, Index positions, const SkippedIds& skipped,
                                                  Index tasks, const Context& context) const {
    const Index run = ceil_div(positions, tasks);
    const auto for_each_run = [&](const auto& work) {
      run_tasks(context, tasks, [&](Index task) {
        work(task, Range{task * run, std::min(positions, (task + 1) * run)});
      });
    };
    // Until it has its place, the entry of a new id is `listed` plus its position.
    const auto id_of = [&](Index entry) { return entry < listed ? list[entry] : std::int64_t{ids[entry - listed]}; };
    Index* const slots = places;
    for_each_run([&](Index /*task*/, Range own) {
      for (Index i = own.begin; i < own.end; ++i)
        slots[i] = skipped.has(ids[i]) ? no_row : index.offer(ids[i], listed + i, id_of);
    });

    std::array<Index, most_tasks + 1> first_places;
    for_each_run([&](Index task, Range own) { first_places.data()[task + 1] = rank_winners(own); });
    first_places[0] = listed;
    for (Index task = 0; task < tasks; ++task) first_places.data()[task + 1] += first_places.data()[task];

    for_each_run([&](Index /*task*/, Range own) {
      for (Index i = own.begin; i < own.end; ++i) {
        if (slots[i] == no_row) continue;
        if (entries[i] >= 0 && entries[i] < listed) {
          places[i] = entries[i];
          continue;
        }
        const Index winner = entries[i] < 0 ? i : entries[i] - listed;
        const Index rank_in_run = ~entries[winner];
        const Index place = first_places.data()[winner / run] + rank_in_run;
        if (winner == i) {
          list[place] = ids[i];
          index.set_entry(slots[i], place);
        }
        places[i] = place;
      }
    });
    return first_places.data()[tasks];
  }

  /// Notes each position's entry, or for a winner the complement of its rank in the run. Returns how many have won.
  [[nodiscard]] Index rank_winners(Range own) const {
    Index winners = 0;
    for (Index i = own.begin; i < own.end; ++i) {
      if (places[i] == no_row) continue;
      const Index entry = index.entry_at(places[i]);
      const bool is_winner = entry == listed + i;
      entries[i] = is_winner ? ~winners++ : entry;
    }
    return winners;
  }
};

}  // namespace trainkern::detail
