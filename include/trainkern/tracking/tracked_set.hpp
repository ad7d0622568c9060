#pragma once

#include <cstddef>
#include <initializer_list>
#include <iterator>
#include <list>
#include <memory>
#include <span>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "trainkern/tracking/holder.hpp"
#include "trainkern/tracking/slot_iterator.hpp"

namespace trainkern {

/// A set of objects whose Module or Tracker sees every change. T is a class, or a shared_ptr to one.
///
/// Objects differ by address, not by value, and stay in the order of their insertion, so that their paths
/// ("0", "1", ...) are the same in every run. A call throws Error, and changes nothing, on a null pointer, a
/// cycle, or a new object under a lock.
template <class T>
class TrackedSet final : public detail::Holder<TrackedSet<T>> {
  using Holder = detail::Holder<TrackedSet>;
  using Slot = detail::Slot<T>;
  using List = std::list<Slot>;
  using Held = detail::Held<T>;
  static_assert(detail::is_a<Held, std::shared_ptr>, "a TrackedSet holds objects, which have an identity");
  using Object = typename Held::element_type;

 public:
  using value_type = T;
  using size_type = std::size_t;
  using iterator = detail::SlotIterator<typename List::const_iterator, detail::Element<T>>;
  using const_iterator = detail::SlotIterator<typename List::const_iterator, const T>;

  /// Throws Error on a name that is empty, taken or has a dot, or a locked owner.
  TrackedSet(detail::Owner owner, std::string_view name) : Holder("TrackedSet", owner, name) {}
  explicit TrackedSet(Tracker& tracker) : Holder(tracker) {}

  /// A container without an owner, to be nested or assigned later. A copy has no owner either, and shares the objects.
  TrackedSet() = default;
  TrackedSet(std::initializer_list<Held> objects) { insert(objects); }
  TrackedSet(const TrackedSet& other) : Holder() { insert(other.begin(), other.end()); }

  ~TrackedSet() { this->release(slots_); }

  TrackedSet& operator=(const TrackedSet& other) {
    if (this != &other) this->take("TrackedSet::operator=", TrackedSet(other).slots_);
    return *this;
  }

  [[nodiscard]] size_type size() const { return slots_.size(); }
  [[nodiscard]] bool empty() const { return slots_.empty(); }
  [[nodiscard]] bool contains(const Held& object) const { return slots_.index.contains(object.get()); }
  [[nodiscard]] size_type count(const Held& object) const { return slots_.index.count(object.get()); }

  iterator begin() { return iterator(slots_.cbegin()); }
  iterator end() { return iterator(slots_.cend()); }
  iterator find(const Held& object) { return iterator(locate(object)); }
  [[nodiscard]] const_iterator begin() const { return const_iterator(slots_.begin()); }
  [[nodiscard]] const_iterator end() const { return const_iterator(slots_.end()); }
  [[nodiscard]] const_iterator find(const Held& object) const { return const_iterator(locate(object)); }

  /// The shared_ptr at a position. Throws Error if that is end().
  [[nodiscard]] Held share(const_iterator position) const {
    if (position == end()) detail::fail("TrackedSet", "the position is the end");
    return position.base()->stored();
  }

  std::pair<iterator, bool> insert(const Held& object) {
    const bool absent = !contains(object);
    if (absent) insert(&object, &object + 1);
    return {find(object), absent};
  }
  void insert(std::initializer_list<Held> objects) { insert(objects.begin(), objects.end()); }

  template <std::input_iterator Iterator>
  void insert(Iterator first, Iterator last) {
    insert_absent("TrackedSet::insert", first, last);
  }

  template <class... Arguments>
  std::pair<iterator, bool> emplace(Arguments&&... arguments) {
    return insert(Slot::make(std::forward<Arguments>(arguments)...).stored());
  }

  /// Moves here the objects of `source` that are absent.
  void merge(TrackedSet& source) {
    std::vector<iterator> moved;
    for (iterator position = source.begin(); position != source.end(); ++position)
      if (!contains(source.share(position))) moved.push_back(position);
    insert_absent("TrackedSet::merge", source.begin(), source.end());
    source.erase_at(moved);
  }

  iterator erase(const_iterator first, const_iterator last) {
    erase_at(detail::positions_where(first, last, [](const T& /*element*/) { return true; }));
    return iterator(last.base());
  }
  iterator erase(const_iterator position) {
    if (position == end()) detail::fail("TrackedSet::erase", "the position is the end");
    return erase(position, std::next(position));
  }
  size_type erase(const Held& object) {
    const iterator found = find(object);
    if (found == end()) return 0;
    erase(found);
    return 1;
  }
  void clear() { erase(begin(), end()); }

  /// Removes the elements for which predicate(element) holds, and returns their number.
  template <class Predicate>
  friend size_type erase_if(TrackedSet& set, Predicate predicate) {
    return set.erase_at(detail::positions_where(set.begin(), set.end(), std::move(predicate)));
  }

 private:
  friend struct detail::HolderAccess;

  struct Slots : List {
    std::unordered_map<const Object*, typename List::const_iterator> index;

    void swap(Slots& other) noexcept {
      List::swap(other);
      index.swap(other.index);
    }
  };

  template <class Iterator>
  void insert_absent(std::string_view function, Iterator first, Iterator last) {
    Slots fresh;
    for (; first != last; ++first) {
      const Held object = detail::stored_at<T>(first);
      if (!object) detail::fail(function, "the pointer is null");
      if (contains(object) || fresh.index.contains(object.get())) continue;
      fresh.index.emplace(object.get(), fresh.emplace(fresh.end(), function, object));
    }
    // Nothing may fail after the exchange, so the index gets its room now.
    const size_type new_size = size() + fresh.size();
    if (new_size >= slots_.index.bucket_count()) slots_.index.reserve(2 * new_size);
    this->exchange(function, std::span<Slot>(), fresh);
    slots_.splice(slots_.end(), fresh);
    slots_.index.merge(fresh.index);
  }

  template <class Position>
  size_type erase_at(const std::vector<Position>& positions) {
    List leaving;  // destroyed last, when the set is whole again
    for (const Position& position : positions) {
      slots_.index.erase(position.base()->stored().get());
      leaving.splice(leaving.end(), slots_, position.base());
    }
    this->release(leaving);
    return leaving.size();
  }

  [[nodiscard]] auto locate(const Held& object) const {
    const auto found = slots_.index.find(object.get());
    return found == slots_.index.end() ? slots_.end() : found->second;
  }

  Slots slots_;
};

}  // namespace trainkern
