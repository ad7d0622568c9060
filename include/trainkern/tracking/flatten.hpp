#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <tuple>
#include <type_traits>
#include <vector>

#include "trainkern/tracking/tracked.hpp"
#include "trainkern/tracking/tracked_map.hpp"
#include "trainkern/tracking/tracked_set.hpp"
#include "trainkern/tracking/tracked_vector.hpp"

namespace trainkern {

/// The objects in a nest of tracked or standard containers, pairs, tuples and optionals, depth first and maps
/// by sorted key. An object is listed as often as it occurs; null pointers are skipped.
///
/// Leaf is the type of the first object unless it is given, as a common base, say.
template <class Leaf = void, class Structure>
[[nodiscard]] auto flatten(const Structure& structure) {
  std::vector<std::shared_ptr<std::conditional_t<std::is_void_v<Leaf>, detail::LeafOf<Structure>, Leaf>>> leaves;
  detail::leaf_walk([&](const auto& pointer) { leaves.push_back(pointer); })(structure);
  return leaves;
}

namespace detail {

/// Puts the next leaves in the places of the objects of a structure that no tracker watches.
template <class Leaf>
class Refill {
 public:
  explicit Refill(const std::vector<std::shared_ptr<Leaf>>& leaves) : leaves_(leaves) {}

  template <class Value>
  void operator()(Value& value) {
    if constexpr (is_a<Value, std::shared_ptr>) {
      if (value) value = next<typename Value::element_type>();
    } else if constexpr (is_holder<Value>) {
      refill_holder(value);
    } else if constexpr (is_a<Value, std::optional>) {
      if (value) (*this)(*value);
    } else if constexpr (is_tuple<Value>) {
      std::apply([this](auto&... items) { ((*this)(items), ...); }, value);
    } else if constexpr (!std::is_void_v<LeafOf<Value>>) {
      static_assert(!std::is_const_v<Value>, "rebuild cannot replace a const element, such as one of a std::set");
      for (auto& item : value) (*this)(item);
    }
  }

 private:
  template <class T>
  std::shared_ptr<T> next() {
    const std::shared_ptr<Leaf>& leaf = leaves_[used_];
    std::shared_ptr<T> typed;
    if constexpr (std::is_convertible_v<Leaf*, T*>) {
      typed = leaf;
    } else {
      typed = std::dynamic_pointer_cast<T>(leaf);
    }
    if (!typed) fail("rebuild", "leaf ", used_, leaf ? " has another type than its place" : " is null");
    ++used_;
    return typed;
  }

  template <class Value>
  Value refilled(Value value) {
    (*this)(value);
    return value;
  }

  template <class T>
  void refill_holder(Tracked<T>& tracked) {
    if (tracked) tracked = refilled(tracked.share());
  }

  template <class T>
  void refill_holder(TrackedVector<T>& vector) {
    for (std::size_t i = 0; i < vector.size(); ++i) vector.set(i, refilled(vector.share(i)));
  }

  template <class Key, class T>
  void refill_holder(TrackedMap<Key, T>& map) {
    for (const auto& item : map) map.set(item.first, refilled(map.share(item.first)));
  }

  template <class T>
  void refill_holder(TrackedSet<T>& set) {
    TrackedSet<T> fresh;
    for (auto position = set.begin(); position != set.end(); ++position) {
      if (!fresh.insert(refilled(set.share(position))).second)
        fail("rebuild", "leaf ", used_ - 1, " would be in a set twice");
    }
    set.swap(fresh);
  }

  const std::vector<std::shared_ptr<Leaf>>& leaves_;
  std::size_t used_ = 0;
};

}  // namespace detail

/// A structure like the given one, with `leaves` in the places of what flatten() lists. No tracker watches it
/// until it is assigned to a container that has one.
///
/// Throws Error if the number of leaves differs, or if one is null, has the wrong type or repeats in a set.
template <class Structure, class Leaf>
[[nodiscard]] Structure rebuild(const Structure& like, const std::vector<std::shared_ptr<Leaf>>& leaves) {
  std::size_t places = 0;
  detail::leaf_walk([&](const auto&) { ++places; })(like);
  if (places != leaves.size())
    detail::fail("rebuild", "there are ", leaves.size(), " leaves, but the structure has ", places);
  Structure rebuilt(like);
  detail::Refill<Leaf>{leaves}(rebuilt);
  return rebuilt;
}

}  // namespace trainkern
