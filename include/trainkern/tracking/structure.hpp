#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

#include "trainkern/core/error.hpp"
#include "trainkern/tracking/object.hpp"

namespace trainkern {

template <class T>
class Tracked;
template <class T>
class TrackedVector;
template <class Key, class T>
class TrackedMap;
template <class T>
class TrackedSet;

namespace detail {

// These traits look at the spelling of a type and never inside it: a Block is still incomplete where it
// declares a TrackedVector<Block>.

template <class T, template <class...> class Template>
inline constexpr bool is_a = false;
template <template <class...> class Template, class... Arguments>
inline constexpr bool is_a<Template<Arguments...>, Template> = true;

template <class T>
inline constexpr bool is_holder =
    is_a<T, Tracked> || is_a<T, TrackedVector> || is_a<T, TrackedMap> || is_a<T, TrackedSet>;

template <class T>
inline constexpr bool is_tuple = is_a<T, std::pair> || is_a<T, std::tuple>;

/// `type` is what the first shared_ptr among Types points to, at any depth, or void.
template <class... Types>
struct FirstLeaf {
  using type = void;
};
template <class... Types>
using LeafOf = typename FirstLeaf<Types...>::type;

/// A holder keeps an object behind a shared_ptr of its own making. All else it keeps as it is.
template <class T>
inline constexpr bool is_object = std::is_class_v<T>&& std::is_void_v<LeafOf<T>> && !is_tuple<T> &&
                                  !is_a<T, std::optional> && !is_a<T, std::basic_string> && !is_holder<T>;

/// What a holder of T takes in.
template <class T>
using Held = std::conditional_t<is_object<T>, std::shared_ptr<T>, T>;

template <class T, class... Rest>
struct FirstLeaf<T, Rest...> : FirstLeaf<Rest...> {};
template <template <class...> class Template, class... Arguments, class... Rest>
struct FirstLeaf<Template<Arguments...>, Rest...>
    : std::conditional_t<is_holder<Template<Arguments...>>, FirstLeaf<Held<Arguments>..., Rest...>,
                         FirstLeaf<Arguments..., Rest...>> {};
template <class Key, class T, class... Rest>
struct FirstLeaf<TrackedMap<Key, T>, Rest...> : FirstLeaf<Held<T>, Rest...> {};
template <class T, std::size_t N, class... Rest>
struct FirstLeaf<std::array<T, N>, Rest...> : FirstLeaf<T, Rest...> {};
template <class T, class... Rest>
struct FirstLeaf<std::shared_ptr<T>, Rest...> {
  using type = T;
};

/// Throws Error unless `name` can be one part of a path.
inline void check_name(std::string_view function, std::string_view name) {
  if (name.empty()) fail(function, "a name must not be empty");
  if (name.find('.') != std::string_view::npos)
    fail(function, "the name \"", name, "\" has a dot, which separates the parts of a path");
}

TRAINKERN_DETAIL_NOINLINE inline std::string join_path(std::string_view prefix, std::string_view name) {
  std::string path(prefix);
  if (!prefix.empty() && !name.empty()) path += '.';
  path += name;
  return path;
}

/// Whether `path` is `prefix` or a path below it. Every path lies under the empty one.
inline bool lies_under(std::string_view path, std::string_view prefix) {
  if (prefix.empty()) return true;
  return path.starts_with(prefix) && (path.size() == prefix.size() || path[prefix.size()] == '.');
}

/// A map's key, or a position, as one part of a path.
template <class Key>
std::string path_part(std::string_view function, const Key& key) {
  if constexpr (std::is_enum_v<Key>) {
    return std::to_string(static_cast<std::underlying_type_t<Key>>(key));
  } else if constexpr (std::is_integral_v<Key>) {
    return std::to_string(key);
  } else if constexpr (std::is_convertible_v<Key, std::string_view>) {
    check_name(function, key);
    return std::string(key);
  } else {
    fail(function, "in a Module, the key of a map must be a string, an integer or an enumerator");
  }
}

/// Access to holders' private members, for the code that walks and binds them.
struct HolderAccess {
  static auto& slots(auto& holder) { return holder.slots_; }
  static auto& ledger(auto& holder) { return holder.ledger_; }
};

/// Calls visit(key, slot) in order, for an optional slot, whose key is nullptr, or for a map or a sequence of slots.
template <class Slots, class Visit>
void for_each_slot(Slots& slots, const Visit& visit) {
  if constexpr (requires { slots.has_value(); }) {
    if (slots) visit(nullptr, *slots);
  } else if constexpr (requires { typename Slots::mapped_type; }) {
    for (auto& [key, slot] : slots) visit(key, slot);
  } else {
    std::size_t i = 0;
    for (auto& slot : slots) visit(i++, slot);
  }
}

/// Calls visit(shared_ptr) for each leaf of a structure, in order.
template <class Visit>
struct LeafWalk {
  Visit visit;
  std::string* path = nullptr;            // if given, it holds the leaf's path during each visit
  std::string_view checks_keys_for = {};  // if given, an invalid key throws Error in this function's name
  bool counted_only = false;              // skips what went into a holder under DoNotTrack

  template <class Value>
  void operator()(const Value& value) {
    static_assert(!std::is_base_of_v<Trackable, Value>,
                  "tracking finds an object through a std::shared_ptr to it, and this one is held by value");
    if constexpr (is_a<Value, std::shared_ptr>) {
      static_assert(!is_holder<typename Value::element_type>,
                    "nest tracked containers directly: behind a shared_ptr, one could change unseen");
      if (value) visit(value);
    } else if constexpr (is_holder<Value>) {
      slots(HolderAccess::slots(value));
    } else if constexpr (is_a<Value, std::optional>) {
      if (value) (*this)(*value);
    } else if constexpr (is_tuple<Value>) {
      std::size_t i = 0;
      std::apply([&](const auto&... items) { (this->below(i++, items), ...); }, value);
    } else if constexpr (!std::is_void_v<LeafOf<Value>>) {
      range(value);
    }
  }

  template <class Slots>
  void slots(const Slots& all) {
    for_each_slot(all, [this](const auto& key, const auto& slot) {
      if (!counted_only || slot.counted()) this->below(key, slot.stored());
    });
  }

 private:
  template <class Range>
  void range(const Range& items) {
    static_assert(
        !requires { typename Range::hasher; }, "an unordered container has no order to track by");
    if constexpr (requires { typename Range::mapped_type; }) {
      static_assert(std::is_void_v<LeafOf<typename Range::key_type>>, "tracking does not look inside keys");
      for (const auto& [key, item] : items) below(key, item);
    } else {
      std::size_t i = 0;
      for (const auto& item : items) below(i++, item);
    }
  }

  template <class Key, class Value>
  void below(const Key& key, const Value& value) {
    if constexpr (!std::is_null_pointer_v<Key>) {
      if (!std::is_integral_v<Key> && !checks_keys_for.empty()) path_part(checks_keys_for, key);
      if (path) {
        const std::size_t length = path->size();
        path->append(".").append(path_part(checks_keys_for, key));
        (*this)(value);
        path->resize(length);
        return;
      }
    }
    (*this)(value);
  }
};

template <class Visit>
LeafWalk<Visit> leaf_walk(Visit visit) {
  return {std::move(visit)};
}

}  // namespace detail
}  // namespace trainkern
