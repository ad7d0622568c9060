#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <iterator>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "trainkern/tracking/holder.hpp"
#include "trainkern/tracking/slot_iterator.hpp"

namespace trainkern {

/// A sequence whose Module or Tracker sees every change.
///
/// If T is a class, it takes a shared_ptr<T> and returns a T&. T may also be another tracked container, or
/// a value such as a pair, tuple or optional with shared_ptrs in it, which it returns as const.
///
/// A call throws Error, and changes nothing, on a position out of range, a null pointer, a cycle, or a new object under
/// a lock. Iterators last as those of std::vector do; a reference to an object lasts while it is held.
template <class T>
class TrackedVector final : public detail::Holder<TrackedVector<T>> {
  using Holder = detail::Holder<TrackedVector>;
  using Slot = detail::Slot<T>;
  using Slots = std::vector<Slot>;
  using Held = detail::Held<T>;

 public:
  using value_type = T;
  using size_type = std::size_t;
  using reference = detail::Element<T>&;
  using iterator = detail::SlotIterator<typename Slots::const_iterator, detail::Element<T>>;
  using const_iterator = detail::SlotIterator<typename Slots::const_iterator, const T>;

  /// Throws Error on a name that is empty, taken or has a dot, or a locked owner.
  TrackedVector(detail::Owner owner, std::string_view name) : Holder("TrackedVector", owner, name) {}
  explicit TrackedVector(Tracker& tracker) : Holder(tracker) {}

  /// A container without an owner, to be nested or assigned later. A copy has no owner either, and shares the objects.
  TrackedVector() = default;
  TrackedVector(std::initializer_list<Held> values) { assign(values); }
  TrackedVector(const TrackedVector& other) : Holder(), slots_(other.slots_) {}

  ~TrackedVector() { this->release(slots_); }

  TrackedVector& operator=(const TrackedVector& other) {
    if (this != &other) splice("TrackedVector::operator=", 0, size(), other.slots_);
    return *this;
  }
  TrackedVector& operator=(std::initializer_list<Held> values) {
    assign(values);
    return *this;
  }

  [[nodiscard]] size_type size() const { return slots_.size(); }
  [[nodiscard]] bool empty() const { return slots_.empty(); }
  void reserve(size_type count) { slots_.reserve(count); }

  reference operator[](size_type i) { return slot(i).element(); }
  const T& operator[](size_type i) const { return slot(i).element(); }
  reference at(size_type i) { return (*this)[i]; }
  [[nodiscard]] const T& at(size_type i) const { return (*this)[i]; }
  reference front() { return (*this)[0]; }
  [[nodiscard]] const T& front() const { return (*this)[0]; }
  reference back() { return (*this)[last()]; }
  [[nodiscard]] const T& back() const { return (*this)[last()]; }
  /// Element i in the form that push_back takes: for an object, its shared_ptr.
  [[nodiscard]] Held share(size_type i) const { return slot(i).stored(); }

  iterator begin() { return iterator(slots_.cbegin()); }
  iterator end() { return iterator(slots_.cend()); }
  [[nodiscard]] const_iterator begin() const { return const_iterator(slots_.begin()); }
  [[nodiscard]] const_iterator end() const { return const_iterator(slots_.end()); }

  void push_back(const Held& value) { insert(size(), value); }

  template <class... Arguments>
  reference emplace_back(Arguments&&... arguments) {
    return *emplace(end(), std::forward<Arguments>(arguments)...);
  }

  /// Replaces element i, which is allowed under a lock.
  void set(size_type i, const Held& value) {
    check_index(i);
    splice("TrackedVector::set", i, i + 1, single(Slot("TrackedVector::set", value)));
  }

  iterator insert(size_type i, const Held& value) {
    return splice("TrackedVector::insert", i, i, single(Slot("TrackedVector::insert", value)));
  }
  iterator insert(const_iterator position, const Held& value) { return insert(index(position), value); }
  iterator insert(const_iterator position, size_type count, const Held& value) {
    return insert_slots(position, Slots(count, Slot("TrackedVector::insert", value)));
  }
  template <std::input_iterator Iterator>
  iterator insert(const_iterator position, Iterator first, Iterator last) {
    return insert_slots(position, gather("TrackedVector::insert", first, last));
  }
  iterator insert(const_iterator position, std::initializer_list<Held> values) {
    return insert(position, values.begin(), values.end());
  }

  template <class... Arguments>
  iterator emplace(const_iterator position, Arguments&&... arguments) {
    return insert_slots(position, single(Slot::make(std::forward<Arguments>(arguments)...)));
  }

  template <std::input_iterator Iterator>
  void assign(Iterator first, Iterator last) {
    splice("TrackedVector::assign", 0, size(), gather("TrackedVector::assign", first, last));
  }
  void assign(std::initializer_list<Held> values) { assign(values.begin(), values.end()); }
  void assign(size_type count, const Held& value) {
    splice("TrackedVector::assign", 0, size(), Slots(count, Slot("TrackedVector::assign", value)));
  }

  /// Each new element is made from `arguments`.
  template <class... Arguments>
  void resize(size_type count, const Arguments&... arguments) {
    Slots added;
    for (size_type i = size(); i < count; ++i) added.push_back(Slot::make(arguments...));
    splice("TrackedVector::resize", std::min(count, size()), size(), std::move(added));
  }

  iterator erase(size_type i) {
    check_index(i);
    return splice("TrackedVector::erase", i, i + 1, {});
  }
  iterator erase(const_iterator position) { return erase(index(position)); }
  iterator erase(const_iterator first, const_iterator last) {
    return splice("TrackedVector::erase", index(first), index(last), {});
  }
  void pop_back() { erase(last()); }
  void clear() { erase(begin(), end()); }

  /// Removes the elements for which predicate(element) holds, and returns their number.
  template <class Predicate>
  friend size_type erase_if(TrackedVector& vector, Predicate predicate) {
    return vector.erase_at(detail::positions_where(vector.begin(), vector.end(), std::move(predicate)));
  }

  /// A stable sort by less(element, element). std::sort would move the values of objects, not their places.
  template <class Less>
  void sort(Less less) {
    std::vector<size_type> order(size());
    for (size_type i = 0; i < size(); ++i) order[i] = i;
    const auto comes_first = [&](size_type a, size_type b) {
      if (a == b) return false;
      if (a < b) return !less(at(b), at(a));  // equal elements keep their order
      return static_cast<bool>(less(at(a), at(b)));
    };
    std::sort(order.begin(), order.end(), comes_first);
    Slots sorted;
    sorted.reserve(size());
    for (const size_type i : order) sorted.push_back(std::move(slots_[i]));
    slots_.swap(sorted);
    this->reordered();
  }

  void reverse() {
    std::reverse(slots_.begin(), slots_.end());
    this->reordered();
  }

 private:
  friend struct detail::HolderAccess;

  void check_index(size_type i) const {
    if (i >= size()) detail::fail("TrackedVector", "the index is ", i, ", but the size is ", size());
  }

  [[nodiscard]] const Slot& slot(size_type i) const {
    check_index(i);
    return slots_[i];
  }

  [[nodiscard]] size_type last() const {
    if (empty()) detail::fail("TrackedVector", "it is empty, so it has no last element");
    return size() - 1;
  }

  [[nodiscard]] size_type index(const_iterator position) const { return static_cast<size_type>(position - begin()); }

  static Slots single(Slot slot) {
    Slots slots;
    slots.push_back(std::move(slot));
    return slots;
  }

  template <class Iterator>
  static Slots gather(std::string_view function, Iterator first, Iterator last) {
    Slots slots;
    for (; first != last; ++first) slots.emplace_back(function, detail::stored_at<T>(first));
    return slots;
  }

  iterator insert_slots(const_iterator position, Slots slots) {
    return splice("TrackedVector::insert", index(position), index(position), std::move(slots));
  }

  /// Puts `entering` in the place of the elements [first, last).
  iterator splice(std::string_view function, size_type first, size_type last, Slots entering) {
    if (first > last || last > size())
      detail::fail(function, "the range is [", first, ", ", last, "), but the size is ", size());
    const auto place = [this](size_type i) { return slots_.begin() + static_cast<std::ptrdiff_t>(i); };
    const size_type new_size = size() - (last - first) + entering.size();
    // Nothing may fail after the exchange, so all memory is reserved before it.
    Slots leaving;  // destroyed last, when the vector is whole again
    leaving.reserve(last - first);
    Slots larger;
    if (new_size > slots_.capacity()) larger.reserve(std::max(new_size, 2 * size()));
    this->exchange(function, std::span(place(first), place(last)), entering);

    if (larger.capacity() > 0) {
      std::move(slots_.begin(), slots_.end(), std::back_inserter(larger));
      slots_.swap(larger);
    }
    std::move(place(first), place(last), std::back_inserter(leaving));
    if (entering.size() == leaving.size()) {
      std::move(entering.begin(), entering.end(), place(first));
    } else {
      slots_.insert(slots_.erase(place(first), place(last)), std::make_move_iterator(entering.begin()),
                    std::make_move_iterator(entering.end()));
    }
    return iterator(place(first));
  }

  size_type erase_at(const std::vector<iterator>& positions) {
    Slots leaving;  // destroyed last, when the vector is whole again
    leaving.reserve(positions.size());
    auto kept_end = slots_.begin();
    for (auto slot = slots_.begin(); slot != slots_.end(); ++slot) {
      const bool leaves = leaving.size() < positions.size() && slot == positions[leaving.size()].base();
      if (leaves) {
        leaving.push_back(std::move(*slot));
      } else {
        std::iter_swap(kept_end++, slot);
      }
    }
    slots_.erase(kept_end, slots_.end());
    this->release(leaving);
    return leaving.size();
  }

  Slots slots_;
};

}  // namespace trainkern
