#pragma once

#include <cstddef>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "trainkern/tracking/member.hpp"
#include "trainkern/tracking/tracker.hpp"

namespace trainkern::detail {

/// What a holder of T lends out. A value that may hide pointers is const, or it could change unseen.
template <class T>
using Element = std::conditional_t<is_object<T> || is_holder<T>, T, const T>;

/// One element of a holder. A new slot, or a copy, is bound to no ledger.
template <class T>
class Slot {
  static constexpr bool nested = is_holder<T>;

 public:
  /// Throws Error on a null pointer to an object.
  Slot(std::string_view function, const Held<T>& value) : value_(keep(value)) {
    if constexpr (is_object<T>) {
      if (!value_) fail(function, "the pointer is null");
    }
  }

  /// From the arguments of a constructor of T, or from one pointer to an object.
  template <class... Arguments>
  static Slot make(Arguments&&... arguments) {
    if constexpr (sizeof...(Arguments) == 1 && (std::is_convertible_v<Arguments, Held<T>> && ...)) {
      return Slot("emplace", std::forward<Arguments>(arguments)...);
    } else if constexpr (!std::is_constructible_v<T, Arguments...>) {
      static_assert(std::is_constructible_v<T, Arguments...>,
                    "the holder's element has no constructor for these arguments. A layer takes a SeedGenerator of its "
                    "own after its sizes, as in Tracked<Linear<float>> head{*this, \"head\", inputs, outputs, "
                    "seeds.fork(\"head\")}: fork or std::move a generator, since it cannot be copied");
      fail("emplace", "there is no such constructor");
    } else if constexpr (std::is_base_of_v<MemberOwner, T>) {
      const NestedConstruction counted;
      const auto owner = std::make_shared<T>(std::forward<Arguments>(arguments)...);
      census_of(*owner).note_end_of_construction();
      return Slot({}, owner);
    } else if constexpr (is_object<T>) {
      return Slot({}, std::make_shared<T>(std::forward<Arguments>(arguments)...));
    } else {
      return Slot({}, T(std::forward<Arguments>(arguments)...));
    }
  }

  Slot(const Slot& other) : value_(keep(other.stored())) {}
  Slot(Slot&&) noexcept = default;
  Slot& operator=(Slot&&) noexcept = default;

  [[nodiscard]] Element<T>& element() const {
    if constexpr (is_object<T> || nested) {
      return *value_;
    } else {
      return value_;
    }
  }

  [[nodiscard]] const Held<T>& stored() const {
    if constexpr (nested) {
      return *value_;
    } else {
      return value_;
    }
  }

  /// Whether the ledger counts its leaves. The slots of a nested holder each know for themselves.
  [[nodiscard]] bool counted() const { return nested || counted_; }

  void bind(const std::shared_ptr<Ledger>& ledger, bool counted) {
    counted_ = counted;
    if constexpr (nested) {
      HolderAccess::ledger(*value_) = ledger;
      HolderAccess::for_each_slot(*value_, [&](const auto&, auto& slot) { slot.bind(ledger, counted); });
    }
  }

 private:
  /// A nested holder lies on the heap, so that it keeps its address and its binding when the slot moves.
  using Kept = std::conditional_t<nested, std::unique_ptr<T>, Held<T>>;

  static Kept keep(const Held<T>& value) {
    if constexpr (nested) {
      return std::make_unique<T>(value);
    } else {
      return value;
    }
  }

  Kept value_;
  bool counted_ = false;
};

/// Slots that leave a holder and slots that enter it, each given as a function that calls visit(key, slot).
///
/// The constructor throws if the ledger refuses. After commit() the holder must move the slots without fail.
template <class Leaving, class Entering>
class Exchange {
 public:
  Exchange(std::string_view function, std::shared_ptr<Ledger> ledger, Leaving leaving, Entering entering)
      : ledger_(std::move(ledger)), leaving_(leaving), entering_(entering) {
    if (!ledger_) return;
    counted_ = ledger_->owner || !DoNotTrack::active();
    auto& change = change_.emplace(*ledger_, function);

    auto remove = leaf_walk([&](const auto& pointer) { change.remove(Identity::of(*pointer)); });
    remove.counted_only = true;
    leaving_([&](const auto& key, const auto& slot) { remove.slot(key, slot); });

    std::string path;  // building it checks the keys, which only a Module needs
    auto add = leaf_walk([&]<class T>(const std::shared_ptr<T>& pointer) {
      if constexpr (std::is_base_of_v<MemberOwner, T>) {
        if (census_of(*pointer).listed()) note_class(*pointer);
      }
      change.add(AnyObject(pointer));
    });
    add.path = ledger_->owner ? &path : nullptr;
    add.function = function;
    if (counted_) entering_([&](const auto& key, const auto& slot) { add.slot(key, slot); });
    change.check();
  }

  void commit() {
    if (!change_) return;
    change_->commit();
    leaving_([](const auto&, auto& slot) { slot.bind(nullptr, false); });
    entering_([&](const auto&, auto& slot) { slot.bind(ledger_, counted_); });
  }

 private:
  std::shared_ptr<Ledger> ledger_;
  Leaving leaving_;
  Entering entering_;
  std::optional<Ledger::Change<>> change_;
  bool counted_ = false;
};

inline constexpr auto no_slots = [](auto&&) {};

template <class Key, class T>
auto one_slot(const Key& key, Slot<T>& slot) {
  return [&key, &slot](auto&& visit) { visit(key, slot); };
}

template <class Slots>
auto each_slot(Slots&& slots) {
  return [first = std::begin(slots), last = std::end(slots)](auto&& visit) {
    for (auto slot = first; slot != last; ++slot) visit(nullptr, *slot);
  };
}

template <class Iterator>
auto slots_at(const std::vector<Iterator>& positions) {
  return [&positions](auto&& visit) {
    for (const Iterator& slot : positions) visit(nullptr, *slot);
  };
}

/// The positions of a standard container for which wanted(position) holds.
template <class Container, class Wanted>
std::vector<typename Container::iterator> positions_in(Container& slots, const Wanted& wanted) {
  std::vector<typename Container::iterator> positions;
  for (auto position = slots.begin(); position != slots.end(); ++position)
    if (wanted(position)) positions.push_back(position);
  return positions;
}

/// The same from `first` to `last`. Erasing nothing turns a const_iterator into an iterator.
template <class Container, class Iterator>
std::vector<typename Container::iterator> positions_in(Container& slots, Iterator first, Iterator last) {
  std::vector<typename Container::iterator> positions;
  for (auto position = slots.erase(first, first); position != last; ++position) positions.push_back(position);
  return positions;
}

/// The base of Tracked and the tracked containers: every change of their slots goes through an Exchange.
template <class Self>
class Holder : public Member {
 public:
  /// If either side refuses, neither changes.
  void swap(Self& other) {
    if (ledger_ == other.ledger_) {
      HolderAccess::swap_slots(self(), other);
      return reordered();
    }
    Self for_this(other), for_other(self());
    Exchange first("swap", ledger_, all(self()), all(for_this));
    Exchange second("swap", other.ledger_, all(other), all(for_other));
    first.commit();
    second.commit();
    HolderAccess::swap_slots(self(), for_this);
    HolderAccess::swap_slots(other, for_other);
  }
  // NOLINTNEXTLINE(performance-noexcept-swap): a lock or a cycle refuses it
  friend void swap(Self& a, Self& b) { a.swap(b); }

 private:
  friend Self;
  friend struct HolderAccess;

  Holder() = default;
  explicit Holder(Tracker& tracker) : ledger_(tracker.ledger_) {}

  Holder(std::string_view function, MemberOwner& owner, std::string_view name)
      : Member(function, owner, name), ledger_(owner.ledger()) {
    static_assert(std::is_base_of_v<Trackable, LeafOf<Self>>,
                  "the holders of a Module hold Modules: keep numbers in a Saved member, and give each "
                  "Parameter a Module");
  }

  ~Holder() = default;

  template <class Leaving, class Entering>
  void exchange(std::string_view function, Leaving leaving, Entering entering) {
    Exchange<Leaving, Entering>(function, ledger_, leaving, entering).commit();
  }

  /// Takes the contents of `fresh`, which has no ledger and is left with the old ones.
  void take(std::string_view function, Self& fresh) {
    exchange(function, all(self()), all(fresh));
    HolderAccess::swap_slots(self(), fresh);
  }

  void reordered() const {
    if (ledger_) ledger_->changed();
  }

  /// For destructors: it cannot be refused.
  void let_go() {
    if (!ledger_) return;
    reordered();
    auto release = leaf_walk([&](const auto& pointer) { ledger_->release(Identity::of(*pointer)); });
    release.counted_only = true;
    release(self());
    all(self())([](const auto&, auto& slot) { slot.bind(nullptr, false); });
  }

  Self& self() { return static_cast<Self&>(*this); }
  [[nodiscard]] std::size_t bytes() const override { return sizeof(Self); }

  void list(Contents& contents, std::string& path) override {
    auto walk = leaf_walk([&](const auto& pointer) { contents.add_child(path, AnyObject(pointer)); });
    walk.path = &path;
    walk(self());
  }

  static auto all(Self& holder) {
    return [&holder](auto&& visit) { HolderAccess::for_each_slot(holder, visit); };
  }

  std::shared_ptr<Ledger> ledger_;
};

}  // namespace trainkern::detail
