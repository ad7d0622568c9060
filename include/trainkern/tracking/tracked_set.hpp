#pragma once

#include <cstddef>
#include <initializer_list>
#include <iterator>
#include <list>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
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
  using Nodes = std::vector<typename List::iterator>;
  using Held = detail::Held<T>;
  static_assert(detail::is_a<Held, std::shared_ptr>, "a TrackedSet holds objects, which have an identity");
  using Object = typename Held::element_type;

 public:
  using value_type = T;
  using size_type = std::size_t;
  using iterator = detail::SlotIterator<typename List::const_iterator, detail::Element<T>, detail::ShowElement>;
  using const_iterator = detail::SlotIterator<typename List::const_iterator, const T, detail::ShowElement>;

  /// Throws Error on a name that is empty, taken or has a dot, or a locked owner.
  TrackedSet(detail::Owner owner, std::string_view name) : Holder("TrackedSet", owner, name) {}
  explicit TrackedSet(Tracker& tracker) : Holder(tracker) {}

  /// One that no tracker watches, to be nested or assigned later. A copy is such a one too, and shares the objects.
  TrackedSet() = default;
  TrackedSet(std::initializer_list<Held> objects) { insert(objects); }
  TrackedSet(const TrackedSet& other) : Holder() { insert(other.begin(), other.end()); }

  ~TrackedSet() { this->let_go(); }

  TrackedSet& operator=(const TrackedSet& other) {
    if (this == &other) return *this;
    TrackedSet fresh(other);
    this->take("TrackedSet::operator=", fresh);
    return *this;
  }

  [[nodiscard]] size_type size() const { return slots_.list.size(); }
  [[nodiscard]] bool empty() const { return slots_.list.empty(); }
  [[nodiscard]] bool contains(const Held& object) const { return slots_.index.contains(object.get()); }
  [[nodiscard]] size_type count(const Held& object) const { return slots_.index.count(object.get()); }

  iterator begin() { return iterator(slots_.list.cbegin()); }
  iterator end() { return iterator(slots_.list.cend()); }
  iterator find(const Held& object) { return iterator(locate(object)); }
  [[nodiscard]] const_iterator begin() const { return const_iterator(slots_.list.begin()); }
  [[nodiscard]] const_iterator end() const { return const_iterator(slots_.list.end()); }
  [[nodiscard]] const_iterator find(const Held& object) const { return const_iterator(locate(object)); }

  /// Throws Error at the end.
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
    constexpr std::string_view function = "TrackedSet::insert";
    Slots fresh = absent_among(function, first, last);
    this->exchange(function, detail::no_slots, detail::each_slot(fresh.list));
    append(fresh);
  }

  template <class... Arguments>
  std::pair<iterator, bool> emplace(Arguments&&... arguments) {
    return insert(Slot::make(std::forward<Arguments>(arguments)...).stored());
  }

  /// Moves here the objects of `source` that are absent.
  void merge(TrackedSet& source) {
    constexpr std::string_view function = "TrackedSet::merge";
    const Nodes moved = detail::positions_in(source.slots_.list, [&](auto slot) { return !contains(slot->stored()); });
    Slots fresh = absent_among(function, source.begin(), source.end());
    detail::Exchange arrival(function, detail::HolderAccess::ledger(*this), detail::no_slots,
                             detail::each_slot(fresh.list));
    detail::Exchange departure(function, detail::HolderAccess::ledger(source), detail::slots_at(moved),
                               detail::no_slots);
    arrival.commit();
    departure.commit();
    append(fresh);
    source.drop(moved);
  }

  iterator erase(const_iterator first, const_iterator last) {
    erase_at("TrackedSet::erase", detail::positions_in(slots_.list, first.base(), last.base()));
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
    return set.erase_at("TrackedSet::erase_if",
                        detail::positions_in(set.slots_.list, [&](auto slot) { return predicate(slot->element()); }));
  }

 private:
  friend struct detail::HolderAccess;

  struct Slots {
    List list;
    std::unordered_map<const Object*, typename List::const_iterator> index;

    void swap(Slots& other) noexcept {
      list.swap(other.list);
      index.swap(other.index);
    }
  };

  /// Slots for the objects that are not here yet, with the room for append() to take them.
  template <class Iterator>
  Slots absent_among(std::string_view function, Iterator first, Iterator last) {
    Slots fresh;
    for (; first != last; ++first) {
      const Held object = detail::stored_at<T>(first);
      if (!object) detail::fail(function, "the pointer is null");
      if (contains(object) || fresh.index.contains(object.get())) continue;
      fresh.index.emplace(object.get(), fresh.list.emplace(fresh.list.end(), function, object));
    }
    const size_type new_size = size() + fresh.list.size();
    if (new_size >= slots_.index.bucket_count()) slots_.index.reserve(2 * new_size);
    return fresh;
  }

  void append(Slots& fresh) {
    slots_.list.splice(slots_.list.end(), fresh.list);
    slots_.index.merge(fresh.index);
  }

  size_type erase_at(std::string_view function, const Nodes& nodes) {
    this->exchange(function, detail::slots_at(nodes), detail::no_slots);
    drop(nodes);
    return nodes.size();
  }

  /// For slots that the ledger has let go of.
  void drop(const Nodes& nodes) {
    List leaving;  // destroyed last, when the set is whole again
    for (const auto& node : nodes) {
      slots_.index.erase(node->stored().get());
      leaving.splice(leaving.end(), slots_.list, node);
    }
  }

  template <class Self, class Visit>
  static void for_each_slot(Self& self, Visit& visit) {
    size_type i = 0;
    for (auto& slot : self.slots_.list) visit(i++, slot);
  }

  [[nodiscard]] auto locate(const Held& object) const {
    const auto found = slots_.index.find(object.get());
    return found == slots_.index.end() ? slots_.list.end() : found->second;
  }

  Slots slots_;
};

}  // namespace trainkern
