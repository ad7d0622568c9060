#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "trainkern/tracking/ledger.hpp"
#include "trainkern/tracking/structure.hpp"

namespace trainkern {
namespace detail {
template <class Self>
class Holder;
}

/// While one lives, Trackers and their containers do not track what this thread adds to them. Modules ignore
/// it, since a parameter that they missed would never be trained. Scopes nest.
class DoNotTrack {
 public:
  [[nodiscard]] DoNotTrack() { ++depth(); }
  ~DoNotTrack() { --depth(); }
  DoNotTrack(const DoNotTrack&) = delete;
  DoNotTrack& operator=(const DoNotTrack&) = delete;

  [[nodiscard]] static bool active() { return depth() > 0; }

 private:
  static int& depth() {
    thread_local int scopes = 0;
    return scopes;
  }
};

/// The options of one store of a Tracker.
struct StoreOptions {
  /// Names of earlier stores. An object that one of them holds stays out of this one.
  std::vector<std::string> excludes = {};
};

/// Sorts objects into named stores, and keeps each until its last reference is gone.
///
/// An object is known by its address, never by its value. A store lists its objects in the order of their
/// arrival. A call that throws changes nothing. Predicates must not change the tracker.
class Tracker {
 public:
  Tracker() = default;
  Tracker(const Tracker&) = delete;
  Tracker& operator=(const Tracker&) = delete;

  /// Adds a store for the objects that are a T, and for which predicate(const T&) holds when they are
  /// tracked. An object joins the first store that matches.
  ///
  /// Throws Error on a repeated name, an unknown name in `excludes`, or once objects are tracked.
  template <class T, class Predicate>
  requires std::is_invocable_r_v<bool, Predicate&, const T&>
  void add_store(std::string name, Predicate predicate, StoreOptions options = {}) {
    static_assert(!std::is_polymorphic_v<T> || std::is_base_of_v<Trackable, T>,
                  "derive a tracked class that has virtual functions from trainkern::Trackable");
    constexpr std::string_view function = "Tracker::add_store";
    if (!ledger_->empty()) detail::fail(function, "add the store \"", name, "\" before tracking anything");
    for (const Store& earlier : ledger_->stores)
      if (earlier.name == name) detail::fail(function, "there is a store \"", name, "\" already");
    for (const std::string& other : options.excludes) static_cast<void>(find_store(function, other));
    Store store{.name = std::move(name), .matches = {}, .excludes = std::move(options.excludes)};
    store.matches = [predicate = std::move(predicate)](const detail::AnyObject& any) mutable -> bool {
      const T* object = any.get<T>();
      return object && predicate(*object);
    };
    ledger_->stores.push_back(std::move(store));
  }

  template <class T>
  void add_store(std::string name, StoreOptions options = {}) {
    const auto any = [](const T&) { return true; };
    add_store<T>(std::move(name), any, std::move(options));
  }

  /// Takes a reference to the object of a shared_ptr, or to each one inside pairs, tuples, optionals and
  /// containers as they are now. Null pointers are skipped.
  ///
  /// Throws Error with the lock's message if a store would grow while locked.
  template <class Value>
  void track(const Value& value) {
    track_into(nullptr, value);
  }

  /// The same, into the named store whatever its predicate says. Throws Error if there is no such store.
  template <class Value>
  void track(const Value& value, std::string_view store) {
    track_into(&find_store("Tracker::track", store), value);
  }

  /// Undoes one track() of each object in `value`, and returns whether there was any to undo. It cannot take
  /// away a container's reference.
  template <class Value>
  bool untrack(const Value& value) {
    bool found = false;
    for (const detail::AnyObject& object : leaves(value)) {
      Entry* const entry = ledger_->find(object.identity());
      if (!entry || entry->direct == 0) continue;
      --entry->direct;
      ledger_->release(object.identity());
      found = true;
    }
    return found;
  }

  /// Hands the references that track() took of one object to another, which also takes its position if the
  /// first leaves the store that the second joins. That is allowed while locked.
  ///
  /// Throws Error on a null pointer, if track() holds no reference to the first, or if a locked store would grow.
  template <class Old, class New>
  void replace(const std::shared_ptr<Old>& old_object, const std::shared_ptr<New>& new_object) {
    constexpr std::string_view function = "Tracker::replace";
    if (!old_object || !new_object) detail::fail(function, "an object is null");
    const detail::AnyObject leaving(old_object), arriving(new_object);
    Entry* const entry = ledger_->find(leaving.identity());
    if (!entry || entry->direct == 0)
      detail::fail(function, "the old object was not given to track(); if a container holds it, replace it there");
    detail::Ledger::Change<> change(*ledger_, function);
    for (std::size_t i = 0; i < entry->direct; ++i) {
      change.remove(leaving.identity());
      change.add(arriving);
    }
    change.check();
    const std::size_t references = std::exchange(entry->direct, 0);
    change.commit();
    ledger_->find(arriving.identity())->direct += references;
  }

  /// Until unlock(), no store grows: a call that would add to one throws Error with this message. Objects can
  /// still be replaced and removed.
  void lock(std::string message = "the tracker is locked") { ledger_->lock = std::move(message); }
  void unlock() { ledger_->lock.reset(); }
  [[nodiscard]] bool locked() const { return ledger_->lock.has_value(); }

  /// The objects of a store, in order. Throws Error if there is no such store, or if one of them is not a T.
  template <class T>
  [[nodiscard]] std::vector<std::shared_ptr<T>> store(std::string_view name) const {
    const auto& objects = find_store("Tracker::store", name).objects;
    std::vector<std::shared_ptr<T>> listed;
    listed.reserve(objects.size());
    for (const detail::AnyObject* object : objects) {
      listed.push_back(object->share<T>());
      if (!listed.back())
        detail::fail("Tracker::store", "object ", listed.size() - 1, " of \"", name, "\" has another type");
    }
    return listed;
  }

  /// Throws Error if there is no such store.
  [[nodiscard]] std::size_t size(std::string_view store) const {
    return find_store("Tracker::size", store).objects.size();
  }

  /// Whether any store holds the object.
  template <class T>
  [[nodiscard]] bool contains(const std::shared_ptr<T>& object) const {
    const Entry* entry = find_entry(object);
    return entry && !entry->places.empty();
  }

  /// Whether the named store holds the object. Throws Error if there is no such store.
  template <class T>
  [[nodiscard]] bool contains(const std::shared_ptr<T>& object, std::string_view store) const {
    const std::string& name = find_store("Tracker::contains", store).name;
    const Entry* entry = find_entry(object);
    return entry && entry->in(name);
  }

 private:
  template <class>
  friend class detail::Holder;
  using Store = detail::Ledger::Store;
  using Entry = detail::Ledger::Entry;

  template <class Value>
  static std::vector<detail::AnyObject> leaves(const Value& value) {
    static_assert(!std::is_void_v<detail::LeafOf<Value>>, "a Tracker takes objects by std::shared_ptr");
    std::vector<detail::AnyObject> objects;
    detail::leaf_walk([&](const auto& pointer) { objects.emplace_back(pointer); })(value);
    return objects;
  }

  template <class Value>
  void track_into(Store* store, const Value& value) {
    if (DoNotTrack::active()) return;
    const std::vector<detail::AnyObject> objects = leaves(value);
    detail::Ledger::Change<> change(*ledger_, "Tracker::track");
    for (const detail::AnyObject& object : objects) change.add(object, store);
    change.check();
    change.commit();
    for (const detail::AnyObject& object : objects) ++ledger_->find(object.identity())->direct;
  }

  template <class T>
  [[nodiscard]] const Entry* find_entry(const std::shared_ptr<T>& object) const {
    return object ? ledger_->find(detail::Identity::of(*object)) : nullptr;
  }

  [[nodiscard]] Store& find_store(std::string_view function, std::string_view name) const {
    for (Store& store : ledger_->stores)
      if (store.name == name) return store;
    detail::fail(function, "there is no store \"", name, "\"");
  }

  std::shared_ptr<detail::Ledger> ledger_ = std::make_shared<detail::Ledger>();
};

}  // namespace trainkern
