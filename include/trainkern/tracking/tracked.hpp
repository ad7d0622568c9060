#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "trainkern/core/type_name.hpp"
#include "trainkern/tracking/holder.hpp"

namespace trainkern {

/// An attribute of a Module or a Tracker: one object, which may be shared, or none.
///
/// A change throws Error, and changes nothing, if it would make a cycle or add an object under a lock.
template <class T>
class Tracked final : public detail::Holder<Tracked<T>> {
  using Holder = detail::Holder<Tracked>;
  using Slot = detail::Slot<T>;
  using Held = detail::Held<T>;

 public:
  /// With no `arguments` it is empty. Otherwise they are those of a constructor of T, or one shared_ptr, or
  /// std::in_place for a T that takes none.
  ///
  /// Throws Error on a name that is empty, taken or has a dot, or a locked owner.
  template <class... Arguments>
  Tracked(detail::Owner owner, std::string_view name, Arguments&&... arguments) : Holder("Tracked", owner, name) {
    start(std::forward<Arguments>(arguments)...);
  }

  template <class... Arguments>
  explicit Tracked(Tracker& tracker, Arguments&&... arguments) : Holder(tracker) {
    start(std::forward<Arguments>(arguments)...);
  }

  /// A holder without an owner. A copy has no owner either, and shares the object.
  Tracked() = default;
  Tracked(const Tracked& other) : Holder(), slots_(other.slots_) {}

  ~Tracked() { this->release(slots_); }

  /// Shares the other's object.
  Tracked& operator=(const Tracked& other) {
    if (this != &other) put(other.slots_);
    return *this;
  }

  /// A null pointer empties it.
  Tracked& operator=(const Held& value) {
    if constexpr (detail::is_object<T>) {
      if (!value) {
        reset();
        return *this;
      }
    }
    put(Slot("Tracked", value));
    return *this;
  }

  /// Replaces the object with one made from `arguments`, and returns that.
  template <class... Arguments>
  detail::Element<T>& emplace(Arguments&&... arguments) {
    put(Slot::make(std::forward<Arguments>(arguments)...));
    return **this;
  }

  void reset() { put(std::nullopt); }

  [[nodiscard]] bool has_value() const { return slots_.has_value(); }
  explicit operator bool() const { return has_value(); }

  /// These throw Error if it is empty.
  detail::Element<T>& operator*() { return slot().element(); }
  const T& operator*() const { return slot().element(); }
  detail::Element<T>* operator->() { return std::addressof(**this); }
  const T* operator->() const { return std::addressof(**this); }

  /// The shared_ptr to the object, or null if it is empty.
  [[nodiscard]] Held share() const { return slots_ ? slots_->stored() : Held(); }

 private:
  friend struct detail::HolderAccess;

  template <class... Arguments>
  void start(Arguments&&... arguments) {
    if constexpr (sizeof...(Arguments) > 0) emplace(std::forward<Arguments>(arguments)...);
  }
  void start(std::in_place_t /*tag*/) { emplace(); }

  void put(std::optional<Slot> slot) { this->take("Tracked", slot); }

  [[nodiscard]] const Slot& slot() const {
    if (!slots_) refuse_empty();
    return *slots_;
  }

  [[noreturn]] TRAINKERN_DETAIL_COLD void refuse_empty() const {
    detail::fail(detail::type_name(typeid(Tracked)),
                 this->name().empty() ? "it" : "the member \"" + this->name() + "\"",
                 " is empty: give it constructor arguments, or std::in_place for a class that takes none, or emplace "
                 "or assign first");
  }

  std::optional<Slot> slots_;
};

}  // namespace trainkern
