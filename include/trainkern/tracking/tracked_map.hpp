#pragma once

#include <cstddef>
#include <initializer_list>
#include <iterator>
#include <map>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "trainkern/tracking/holder.hpp"
#include "trainkern/tracking/slot_iterator.hpp"

namespace trainkern {
namespace detail {

/// A slot of a map, with the pairs that its iterators yield. They are kept, so that `auto& [key, item]` binds.
template <class Key, class T>
struct MapSlot : Slot<T> {
  std::optional<std::pair<const Key&, Element<T>&>> item = {};
  std::optional<std::pair<const Key&, const T&>> const_item = {};

  void make_pairs(const Key& key) {
    item.emplace(key, this->element());
    const_item.emplace(key, this->element());
  }
};

}  // namespace detail

/// A map, sorted by key, whose Module or Tracker sees every change. Its elements are as in TrackedVector, and
/// its iterators yield pairs of a key and a reference.
///
/// In a Module a key is part of a path: an integer, an enumerator, or a string that is not empty and has no dot. A call
/// throws Error, and changes nothing, on another key, a null pointer, a cycle, or a new object under a lock.
template <class Key, class T>
class TrackedMap final : public detail::Holder<TrackedMap<Key, T>> {
  using Holder = detail::Holder<TrackedMap>;
  static_assert(std::is_void_v<detail::LeafOf<Key>>, "tracking does not look inside keys");
  using Slot = detail::Slot<T>;
  using Slots = std::map<Key, detail::MapSlot<Key, T>>;
  using Held = detail::Held<T>;
  using Entry = std::pair<Key, Held>;

  template <class Item>
  using Iterator = detail::SlotIterator<typename Slots::const_iterator, const std::pair<const Key&, Item&>>;

 public:
  using key_type = Key;
  using mapped_type = T;
  using size_type = std::size_t;
  using iterator = Iterator<detail::Element<T>>;
  using const_iterator = Iterator<const T>;

  /// Throws Error on a name that is empty, taken or has a dot, or a locked owner.
  TrackedMap(detail::Owner owner, std::string_view name) : Holder("TrackedMap", owner, name) {}
  explicit TrackedMap(Tracker& tracker) : Holder(tracker) {}

  /// A container without an owner, to be nested or assigned later. A copy has no owner either, and shares the objects.
  TrackedMap() = default;
  TrackedMap(std::initializer_list<Entry> entries) { insert(entries); }
  TrackedMap(const TrackedMap& other) : Holder() {
    for (const auto& [key, shared] : other.slots_) add(slots_, key, shared);
  }

  ~TrackedMap() { this->release(slots_); }

  TrackedMap& operator=(const TrackedMap& other) {
    if (this != &other) this->take("TrackedMap::operator=", TrackedMap(other).slots_);
    return *this;
  }

  [[nodiscard]] size_type size() const { return slots_.size(); }
  [[nodiscard]] bool empty() const { return slots_.empty(); }
  [[nodiscard]] bool contains(const Key& key) const { return slots_.contains(key); }
  [[nodiscard]] size_type count(const Key& key) const { return slots_.count(key); }

  /// These throw Error if the key is absent.
  detail::Element<T>& at(const Key& key) { return slot(key).element(); }
  [[nodiscard]] const T& at(const Key& key) const { return slot(key).element(); }
  [[nodiscard]] Held share(const Key& key) const { return slot(key).stored(); }
  const T& operator[](const Key& key) const { return at(key); }

  /// As at(), except that an absent nested container is created. An object never is, so that a misspelt key cannot make
  /// a new module.
  detail::Element<T>& operator[](const Key& key) {
    if constexpr (detail::is_holder<T>) try_emplace(key);
    return at(key);
  }

  iterator begin() { return iterator(slots_.cbegin()); }
  iterator end() { return iterator(slots_.cend()); }
  iterator find(const Key& key) { return iterator(slots_.find(key)); }
  [[nodiscard]] const_iterator begin() const { return const_iterator(slots_.begin()); }
  [[nodiscard]] const_iterator end() const { return const_iterator(slots_.end()); }
  [[nodiscard]] const_iterator find(const Key& key) const { return const_iterator(slots_.find(key)); }

  /// Adds or replaces. Replacing is allowed under a lock.
  std::pair<iterator, bool> insert_or_assign(const Key& key, const Held& value) {
    constexpr std::string_view function = "TrackedMap::insert_or_assign";
    Slot fresh(function, value);
    const auto found = slots_.find(key);
    if (found == slots_.end()) return {add_absent(function, key, std::move(fresh)), true};
    Slot& present = found->second;
    this->exchange(function, std::span(&present, 1), std::span(&fresh, 1));
    std::swap(present, fresh);
    found->second.make_pairs(found->first);
    return {iterator(found), false};
  }
  void set(const Key& key, const Held& value) { insert_or_assign(key, value); }

  /// These leave a key that is present as it is.
  template <class... Arguments>
  std::pair<iterator, bool> try_emplace(const Key& key, Arguments&&... arguments) {
    if (const iterator found = find(key); found != end()) return {found, false};
    return {add_absent("TrackedMap::emplace", key, Slot::make(std::forward<Arguments>(arguments)...)), true};
  }
  template <class... Arguments>
  std::pair<iterator, bool> emplace(const Key& key, Arguments&&... arguments) {
    return try_emplace(key, std::forward<Arguments>(arguments)...);
  }
  std::pair<iterator, bool> insert(const Entry& entry) { return try_emplace(entry.first, entry.second); }
  void insert(std::initializer_list<Entry> entries) { insert(entries.begin(), entries.end()); }

  template <std::input_iterator From>
  void insert(From first, From last) {
    insert_absent("TrackedMap::insert", first, last);
  }

  /// Moves here the entries of `source` whose keys are absent.
  void merge(TrackedMap& source) {
    const auto is_absent = [this](const auto& entry) { return !this->contains(entry.first); };
    const auto moved = detail::positions_where(source.begin(), source.end(), is_absent);
    insert_absent("TrackedMap::merge", source.begin(), source.end());
    source.erase_at(moved);
  }

  iterator erase(const_iterator first, const_iterator last) {
    erase_at(detail::positions_where(first, last, [](const auto& /*entry*/) { return true; }));
    return iterator(last.base());
  }
  iterator erase(const_iterator position) {
    if (position == end()) detail::fail("TrackedMap::erase", "the position is the end");
    return erase(position, std::next(position));
  }
  size_type erase(const Key& key) {
    const iterator found = find(key);
    if (found == end()) return 0;
    erase(found);
    return 1;
  }
  void clear() { erase(begin(), end()); }

  /// Removes the entries for which predicate(pair) holds, and returns their number.
  template <class Predicate>
  friend size_type erase_if(TrackedMap& map, Predicate predicate) {
    return map.erase_at(detail::positions_where(map.begin(), map.end(), std::move(predicate)));
  }

 private:
  friend struct detail::HolderAccess;

  template <class Position>
  size_type erase_at(const std::vector<Position>& positions) {
    Slots leaving;  // destroyed last, when the map is whole again
    for (const Position& position : positions) leaving.insert(leaving.end(), slots_.extract(position.base()));
    this->release(leaving);
    return leaving.size();
  }

  [[nodiscard]] const Slot& slot(const Key& key) const {
    const auto found = slots_.find(key);
    if (found != slots_.end()) return found->second;
    if constexpr (std::is_constructible_v<detail::MessagePart, const Key&>) {
      detail::fail("TrackedMap", "there is no key ", key);
    } else {
      detail::fail("TrackedMap", "there is no such key");
    }
  }

  static void add(Slots& slots, const Key& key, Slot slot) {
    const auto node = slots.try_emplace(slots.end(), key, detail::MapSlot<Key, T>{std::move(slot)});
    node->second.make_pairs(node->first);
  }

  template <class From>
  void insert_absent(std::string_view function, From first, From last) {
    Slots fresh;
    for (; first != last; ++first) {
      if (contains(first->first)) continue;
      if constexpr (detail::is_a<From, detail::SlotIterator>) {
        add(fresh, first->first, first.base()->second);
      } else {
        add(fresh, first->first, Slot(function, first->second));
      }
    }
    this->exchange(function, std::span<Slot>(), fresh);
    slots_.merge(fresh);
  }

  iterator add_absent(std::string_view function, const Key& key, Slot slot) {
    Slots fresh;
    add(fresh, key, std::move(slot));
    this->exchange(function, std::span<Slot>(), fresh);
    return iterator(slots_.insert(fresh.extract(fresh.begin())).position);
  }

  Slots slots_;
};

}  // namespace trainkern
