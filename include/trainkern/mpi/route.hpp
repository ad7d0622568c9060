#pragma once

#include <algorithm>
#include <cstdint>

#include "trainkern/mpi/ranks.hpp"
#include "trainkern/sparse/cpu/id_groups.hpp"
#include "trainkern/sparse/shards.hpp"

namespace trainkern::detail {

/// The exchange of a batch's distinct keys with the ranks that own them. Rows and gradients then use the same layout.
///
/// What travels lies in one array of places, in two parts. First come the keys that this rank owns, as each
/// rank asked for them, in rank order. Then come the keys that this rank asks of others, by owner. A key that
/// it asks of itself has a place in the first part only, and so is never copied.
class Route {
 public:
  /// Whether send_keys() has run for exactly these keys.
  template <class Key>
  [[nodiscard]] bool is_for(VectorView<const Key> keys) const {
    const auto same = [](Key key, std::int64_t known) { return static_cast<std::int64_t>(key) == known; };
    return keys_sent_ && keys.size() == batch_.size() && std::equal(keys.begin(), keys.end(), batch_.data(), same);
  }

  /// First step, on this rank alone: merges equal keys and counts them by owner.
  template <class Key>
  void group_by_owner(const Ranks& ranks, VectorView<const Key> keys) {
    keys_sent_ = false;
    batch_.resize_for_overwrite(keys.size());
    std::copy(keys.begin(), keys.end(), batch_.data());
    Arena::allocate(scratch_, [&](Arena& arena) {
      groups_.allocate(arena, keys.size());
      places_ = arena.take<Index>(keys.size());
      targets_ = arena.take<int>(keys.size());
      owned_.allocate(arena, ranks);
      wanted_.allocate(arena, ranks);
      cursors_ = arena.take<int>(ranks.size());
    });
    groups_.group(batch_.data(), keys.size());
    message_count(ranks.check, groups_.size(), "keys");
    // Two loops are faster than one, in which each increment would have to wait for a hash.
    const Index count = groups_.size();
    std::transform(groups_.ids(), groups_.ids() + count, targets_,
                   [size = ranks.size()](std::int64_t key) { return owner_of(key, size); });
    std::fill_n(wanted_.counts, ranks.size(), 0);
    for (Index group = 0; group < count; ++group) ++wanted_.counts[targets_[group]];
  }

  /// Second step, on all ranks: sends the keys to their owners.
  void send_keys(const Ranks& ranks) {
    ranks.call(MPI_Alltoall(wanted_.counts, 1, MPI_INT, owned_.counts, 1, MPI_INT, ranks.comm()));
    ranks.together([&] { assign_places(ranks); });
    to_owners(ranks, keys_.data(), 1);
    keys_sent_ = true;
  }

  /// On all ranks, after send_keys(): how often each key of the first part occurs in the batch of the rank that asked.
  const std::int64_t* send_repeats(const Ranks& ranks) {
    ranks.together([&] { repeats_.resize(size()); });
    for (Index group = 0; group < groups_.size(); ++group) repeats_[targets_[group]] = groups_.count(group);
    to_owners(ranks, repeats_.data(), 1);
    return repeats_.data();
  }

  /// The keys of the first part, and the number of all places.
  [[nodiscard]] VectorView<const std::int64_t> owned_keys() const { return {keys_.data(), owned_size_}; }
  [[nodiscard]] Index size() const { return keys_.size(); }
  /// The batch's positions by key, and the place of each position.
  [[nodiscard]] const IdGroups& groups() const { return groups_; }
  [[nodiscard]] VectorView<const Index> places() const { return {places_, batch_.size()}; }
  [[nodiscard]] std::int64_t bytes_sent() const { return bytes_sent_; }
  [[nodiscard]] Index bytes() const { return batch_.bytes() + keys_.bytes() + repeats_.bytes() + scratch_.bytes(); }

  /// `rows` has `cols` elements for each place. to_owners sends the second part and receives the first; from_owners
  /// does the reverse.
  template <class T>
  void to_owners(const Ranks& ranks, T* rows, Index cols) {
    exchange(ranks, rows + owned_size_ * cols, wanted_, first_part(rows), owned_, cols * size_of<T>);
  }
  template <class T>
  void from_owners(const Ranks& ranks, T* rows, Index cols) {
    exchange(ranks, first_part(rows), owned_, rows + owned_size_ * cols, wanted_, cols * size_of<T>);
  }

 private:
  /// An empty first part would start where the second does, which MPI takes for aliasing. Any other address will do.
  void* first_part(void* rows) { return owned_size_ > 0 ? rows : this; }

  void assign_places(const Ranks& ranks) {
    const int self = ranks.rank();
    owned_size_ = owned_.set_starts(ranks);
    owned_.counts[self] = 0;
    wanted_.counts[self] = 0;
    const Index wanted_size = wanted_.set_starts(ranks);
    keys_.resize(message_count(ranks.check, owned_size_ + wanted_size, "keys"));
    for (int rank = 0; rank < ranks.size(); ++rank)
      cursors_[rank] = rank == self ? owned_.starts[rank] : static_cast<int>(owned_size_) + wanted_.starts[rank];
    const IdGroups groups = groups_;
    for (Index group = 0; group < groups.size(); ++group) {
      const int owner = targets_[group];
      targets_[group] = cursors_[owner]++;
    }
    for (Index group = 0; group < groups.size(); ++group) {
      const Index place = targets_[group];
      keys_[place] = groups.id(group);
      groups.for_each_position(group, [&](Index i) { places_[i] = place; });
    }
  }

  void exchange(const Ranks& ranks, const void* from, const RankRows& sent, void* to, const RankRows& received,
                Index row_bytes) {
    if (row_bytes == 0) return;
    const RowType row(ranks, row_bytes);
    ranks.call(MPI_Alltoallv(from, sent.counts, sent.starts, row.get(), to, received.counts, received.starts, row.get(),
                             ranks.comm()));
    for (int rank = 0; rank < ranks.size(); ++rank) bytes_sent_ += sent.counts[rank] * row_bytes;
  }

  Buffer<std::int64_t> batch_, keys_, repeats_;
  Workspace scratch_;
  IdGroups groups_;
  Index* places_ = nullptr;
  int* targets_ = nullptr;  ///< Each group's owner, and then its place.
  RankRows owned_, wanted_;
  int* cursors_ = nullptr;
  Index owned_size_ = 0;
  std::int64_t bytes_sent_ = 0;
  bool keys_sent_ = false;
};

}  // namespace trainkern::detail
