#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <type_traits>
#include <typeinfo>

namespace trainkern {

/// The root of a class hierarchy that a Tracker sorts by type: it lets a store recognise an object through a pointer to
/// any of its bases. A class without virtual functions needs no base, and matches its own type only.
class Trackable {
 public:
  virtual ~Trackable() = default;

 protected:
  Trackable() = default;
  Trackable(const Trackable&) = default;
  Trackable& operator=(const Trackable&) = default;
};

namespace detail {

/// What identifies an object: its address, and a type that tells it from its first member, which has the same address.
struct Identity {
  const void* address = nullptr;
  const std::type_info* type = nullptr;

  template <class T>
  static Identity of(const T& object) {
    static_assert(!std::is_polymorphic_v<T> || std::is_base_of_v<Trackable, T>,
                  "derive a tracked class that has virtual functions from trainkern::Trackable");
    using Root = std::conditional_t<std::is_base_of_v<Trackable, T>, Trackable, T>;
    return {static_cast<const Root*>(std::addressof(object)), &typeid(Root)};
  }

  bool operator==(const Identity& other) const { return address == other.address && *type == *other.type; }

  struct Hash {
    std::size_t operator()(const Identity& id) const noexcept { return std::hash<const void*>{}(id.address); }
  };
};

/// A type-erased shared_ptr.
class AnyObject {
 public:
  template <class T>
  explicit AnyObject(const std::shared_ptr<T>& pointer) : AnyObject(pointer, Identity::of(*pointer)) {
    static_assert(!std::is_const_v<T>, "a store hands out what it holds as writable: track a shared_ptr<T>");
  }

  [[nodiscard]] Identity identity() const { return {pointer_.get(), type_}; }

  /// Null if it is not a T.
  template <class T>
  [[nodiscard]] T* get() const {
    if constexpr (std::is_class_v<T>) {
      if (*type_ == typeid(Trackable)) return dynamic_cast<T*>(static_cast<Trackable*>(pointer_.get()));
    }
    return *type_ == typeid(T) ? static_cast<T*>(pointer_.get()) : nullptr;
  }

  template <class T>
  [[nodiscard]] std::shared_ptr<T> share() const {
    T* const object = get<T>();
    return object ? std::shared_ptr<T>(pointer_, object) : nullptr;
  }

 private:
  template <class T>
  AnyObject(const std::shared_ptr<T>& owner, Identity id)
      : pointer_(owner, const_cast<void*>(id.address)), type_(id.type) {}

  std::shared_ptr<void> pointer_;
  const std::type_info* type_;
};

}  // namespace detail
}  // namespace trainkern
