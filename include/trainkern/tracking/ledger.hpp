#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <list>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "trainkern/core/error.hpp"
#include "trainkern/tracking/object.hpp"

namespace trainkern::detail {

class MemberOwner;

/// The objects that a Tracker or Module holds, each with its number of references and its stores. Holders share the
/// ledger, so that they may outlive its owner.
class Ledger {
 public:
  using Objects = std::list<const AnyObject*>;

  struct Store {
    std::string name;
    std::function<bool(const AnyObject&)> matches;
    std::vector<std::string> excludes = {};
    Objects objects = {};
  };

  struct Place {
    Store* store;
    Objects::iterator position;
  };

  struct Entry {
    AnyObject object;
    std::vector<Place> places = {};
    std::size_t references = 0;
    std::size_t direct = 0;                 // how many of the references are from Tracker::track
    std::size_t arriving = 0, leaving = 0;  // zero outside a Change

    [[nodiscard]] bool in(std::string_view store) const {
      return std::any_of(places.begin(), places.end(), [&](const Place& p) { return p.store->name == store; });
    }
  };

  template <class = void>  // so that only a program that changes a ledger compiles it
  class Change;

  std::list<Store> stores;
  std::optional<std::string> lock;
  const MemberOwner* owner = nullptr;  ///< Null for a Tracker's, and once the Module is destroyed.

  virtual ~Ledger() = default;

  [[nodiscard]] bool empty() const { return entries_.empty(); }

  [[nodiscard]] Entry* find(const Identity& id) {
    const auto found = entries_.find(id);
    return found == entries_.end() ? nullptr : &found->second;
  }

  /// Gives up one reference, which must exist. It cannot be refused, so destructors may call it.
  void release(const Identity& id) {
    const auto found = entries_.find(id);
    Entry& entry = found->second;
    if (--entry.references > 0) return;
    for (const Place& place : entry.places) place.store->objects.erase(place.position);
    left(entry.object);
    const AnyObject last_share = std::move(entry.object);  // its destructor may call release() again
    entries_.erase(found);
  }

  // Hooks, which a Module's ledger overrides to keep the links to its children.
  virtual void changed() const {}
  virtual void left(const AnyObject& /*object*/) {}

 private:
  virtual void entered(const AnyObject& /*object*/) {}
  /// Throws Error to keep a new object out.
  virtual void admit(std::string_view /*function*/, const AnyObject& /*object*/) {}
  /// The message of the lock that applies, or null.
  [[nodiscard]] virtual const std::string* lock_message() const { return lock ? &*lock : nullptr; }

  std::unordered_map<Identity, Entry, Identity::Hash> entries_;
};

/// References that come and go as one step. All that can fail happens before commit(), and a Change that is
/// dropped without it leaves no trace.
template <class>
class Ledger::Change {
 public:
  Change(Ledger& ledger, std::string_view function) : ledger_(ledger), function_(function) {}
  Change(const Change&) = delete;
  Change& operator=(const Change&) = delete;

  ~Change() {
    for (const Arrival& arrival : arrivals_) arrival.entry->places.pop_back();
    for (Entry* entry : removed_) entry->leaving = 0;
    for (Entry* entry : added_) {
      if (entry == nullptr) continue;
      --entry->arriving;
      if (entry->arriving == 0 && entry->references == 0) ledger_.entries_.erase(entry->object.identity());
    }
  }

  /// Gives up a reference, which must exist.
  void remove(const Identity& id) {
    removed_.push_back(ledger_.find(id));
    ++removed_.back()->leaving;
  }

  /// Takes a reference. The object joins `store`, or else the first store that matches it.
  void add(const AnyObject& object, Store* store = nullptr) {
    if (ledger_.owner && !ledger_.find(object.identity())) ledger_.admit(function_, object);
    added_.push_back(nullptr);  // first, so that an entry is never made without being noted
    Entry& entry = ledger_.entries_.try_emplace(object.identity(), Entry{object}).first->second;
    added_.back() = &entry;
    if (entry.arriving++ > 0) return;

    if (!store) store = first_match(object);
    if (!store || entry.in(store->name)) return;
    const auto holds_it = [&](const std::string& other) { return entry.in(other); };
    if (std::any_of(store->excludes.begin(), store->excludes.end(), holds_it)) return;
    entry.places.reserve(entry.places.size() + 1);
    const auto position = uncommitted_.insert(uncommitted_.end(), &entry.object);
    arrivals_.push_back({&entry, store->objects.end()});
    entry.places.push_back({store, position});
  }

  /// Gives the places that objects leave to those that arrive, in order. Throws Error if there is a lock and
  /// a store would still grow.
  void check() {
    std::vector<Place> vacated;
    for (Entry* entry : removed_) {
      const bool leaves_for_good = entry->leaving == entry->references && entry->arriving == 0;
      entry->leaving = 0;
      if (leaves_for_good && !arrivals_.empty())
        vacated.insert(vacated.end(), entry->places.begin(), entry->places.end());
    }
    for (Store& store : ledger_.stores) {
      auto next = vacated.begin();
      for (Arrival& arrival : arrivals_) {
        if (arrival.entry->places.back().store != &store) continue;
        next = std::find_if(next, vacated.end(), [&](const Place& place) { return place.store == &store; });
        if (next != vacated.end()) {
          arrival.before = next->position;
          ++next;
        } else if (const std::string* message = ledger_.lock_message()) {
          fail(function_, *message);
        }
      }
    }
  }

  void commit() {
    for (const Arrival& arrival : std::exchange(arrivals_, {})) {
      const Place& place = arrival.entry->places.back();
      place.store->objects.splice(arrival.before, uncommitted_, place.position);
    }
    for (Entry* entry : std::exchange(added_, {})) {
      entry->arriving = 0;
      ++entry->references;
      if (entry->references == 1) ledger_.entered(entry->object);
    }
    for (const Entry* entry : std::exchange(removed_, {})) ledger_.release(entry->object.identity());
    ledger_.changed();
  }

 private:
  /// An object whose last Place still lies in uncommitted_.
  struct Arrival {
    Entry* entry;
    Objects::iterator before;
  };

  [[nodiscard]] Store* first_match(const AnyObject& object) const {
    for (Store& store : ledger_.stores)
      if (store.matches(object)) return &store;
    return nullptr;
  }

  Ledger& ledger_;
  std::string_view function_;
  std::vector<Entry*> added_, removed_;
  std::vector<Arrival> arrivals_;
  Objects uncommitted_;
};

}  // namespace trainkern::detail
