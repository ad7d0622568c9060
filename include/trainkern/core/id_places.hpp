#pragma once

// The merge of a large batch of ids on threads, with the result of doing it one id after another.

#include <array>
#include <atomic>
#include <cstdint>

#include "trainkern/core/key_index.hpp"
#include "trainkern/core/parallel.hpp"

namespace trainkern::detail {

/// Finds the place of each position's id in a list of distinct ids, to which it adds the new ones in order of arrival.
///
/// Each task has a run of positions. First they all enter their ids into the index, where the earliest position of a
/// new id wins. Then each counts its winners, and last those counts give every new id its place.
struct IdPlaces {
  static constexpr Index most_tasks = 256;

  /// The three rounds and the atomic writes cost about as much as two threads gain, so it takes more, or none.
  static Index tasks_for(const Context& context, Index positions) {
    constexpr Index least_tasks = 4, least_positions = 1024;
    const Index tasks = std::min(task_count(context, positions, least_positions), most_tasks);
    return tasks >= least_tasks ? tasks : 1;
  }

  KeyIndex<std::uint64_t> index;  ///< Of the list, with room for all positions.
  std::int64_t* list;             ///< With the same room.
  Index listed;
  Index* places;   ///< The result, one for each position.
  Index* entries;  ///< Scratch, one for each position.

  /// id_at(position) gives the ids, and skips(id) those that get no_row. Returns the new length of the list.
  template <class IdAt, class Skips>
  Index find(Index positions, const IdAt& id_at, const Skips& skips, Index tasks, const Context& context) {
    const Index run = ceil_div(positions, tasks);
    const auto for_each_run = [&](const auto& work) {
      run_tasks(context, tasks, [&](Index task) {
        work(task, Range{task * run, std::min(positions, (task + 1) * run)});
      });
    };
    // Until it has its place, the entry of a new id is `listed` plus its position.
    const auto id_of = [&](Index entry) { return entry < listed ? list[entry] : id_at(entry - listed); };
    Index* const slots = places;
    for_each_run([&](Index /*task*/, Range own) {
      for (Index i = own.begin; i < own.end; ++i)
        slots[i] = skips(id_at(i)) ? no_row : index.offer(id_at(i), listed + i, id_of);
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
        const Index place = first_places.data()[winner / run] + ~entries[winner];
        if (winner == i) {
          list[place] = id_at(i);
          index.set_entry(slots[i], place);
        }
        places[i] = place;
      }
    });
    return first_places.data()[tasks];
  }

 private:
  /// Notes each position's entry, or for a winner the complement of its rank in the run. Returns how many have won.
  [[nodiscard]] Index rank_winners(Range own) const {
    Index winners = 0;
    for (Index i = own.begin; i < own.end; ++i) {
      if (places[i] == no_row) continue;
      const Index entry = index.entry_at(places[i]);
      entries[i] = entry == listed + i ? ~winners++ : entry;
    }
    return winners;
  }
};

}  // namespace trainkern::detail
