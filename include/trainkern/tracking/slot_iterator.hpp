#pragma once

#include <compare>
#include <cstddef>
#include <iterator>
#include <memory>
#include <type_traits>

#include "trainkern/tracking/structure.hpp"

namespace trainkern::detail {

/// Iterates over the slots of a tracked container as `Base` does, and yields an Item for each: its element, or for a
/// map a pair of its key and its element. It never exposes a slot, so nothing can be replaced through it.
template <class Base, class Item>
class SlotIterator {
  static constexpr bool random_access = std::random_access_iterator<Base>;

 public:
  using iterator_category = typename std::iterator_traits<Base>::iterator_category;
  using value_type = std::remove_const_t<Item>;
  using difference_type = std::ptrdiff_t;
  using reference = Item&;
  using pointer = Item*;

  SlotIterator() = default;
  explicit SlotIterator(Base base) : base_(base) {}

  /// From an iterator to a const_iterator.
  template <class Other>
  requires std::is_convertible_v<Other&, Item&> SlotIterator(const SlotIterator<Base, Other>& other)
      : base_(other.base()) {}

  Item& operator*() const {
    if constexpr (!requires { base_->second; }) {
      return base_->element();
    } else if constexpr (std::is_same_v<Item&, decltype(*base_->second.item)>) {
      return *base_->second.item;
    } else {
      return *base_->second.const_item;
    }
  }
  Item* operator->() const { return std::addressof(**this); }

  SlotIterator& operator++() {
    ++base_;
    return *this;
  }
  SlotIterator& operator--() {
    --base_;
    return *this;
  }
  SlotIterator operator++(int) { return SlotIterator(base_++); }
  SlotIterator operator--(int) { return SlotIterator(base_--); }
  friend bool operator==(const SlotIterator& a, const SlotIterator& b) { return a.base_ == b.base_; }

  std::strong_ordering operator<=>(const SlotIterator& other) const requires random_access {
    return *this - other <=> 0;
  }
  Item& operator[](difference_type n) const requires random_access { return *(*this + n); }
  SlotIterator& operator+=(difference_type n) requires random_access { return *this = *this + n; }
  SlotIterator& operator-=(difference_type n) requires random_access { return *this = *this - n; }
  SlotIterator operator+(difference_type n) const requires random_access { return SlotIterator(base_ + n); }
  SlotIterator operator-(difference_type n) const requires random_access { return SlotIterator(base_ - n); }
  friend SlotIterator operator+(difference_type n, const SlotIterator& it) { return it + n; }
  friend difference_type operator-(const SlotIterator& a, const SlotIterator& b) requires random_access {
    return a.base_ - b.base_;
  }

  /// For the containers. It is a const_iterator, so it gives no way to change a slot either.
  [[nodiscard]] Base base() const { return base_; }

 private:
  Base base_{};
};

/// What an iterator points to, as a holder of T takes it in: from a tracked container, a share of the object.
template <class T, class Iterator>
Held<T> stored_at(const Iterator& iterator) {
  if constexpr (is_a<Iterator, SlotIterator>) {
    return iterator.base()->stored();
  } else {
    return *iterator;
  }
}

}  // namespace trainkern::detail
