#pragma once

#include <cstddef>
#include <functional>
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

/// What a holder of T returns. A value that may hold pointers is const, or they could change without the ledger's
/// knowledge.
template <class T>
using Element = std::conditional_t<is_object<T> || is_holder<T>, T, const T>;

template <class Slots>
void bind_slots(Slots& slots, const std::shared_ptr<Ledger>& ledger, bool counted) {
  for_each_slot(slots, [&](const auto& /*key*/, auto& slot) { slot.bind(ledger, counted); });
}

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
      bind_slots(HolderAccess::slots(*value_), ledger, counted);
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

/// Slots that leave a holder and slots that enter it, each in a form that for_each_slot takes.
///
/// The constructor throws if the ledger refuses. After commit() the holder must move the slots without fail.
template <class Leaving, class Entering>
class Exchange {
 public:
  Exchange(std::string_view function, std::shared_ptr<Ledger> ledger, Leaving& leaving, Entering& entering)
      : ledger_(std::move(ledger)), leaving_(leaving), entering_(entering) {
    if (!ledger_) return;
    counted_ = ledger_->owner || !DoNotTrack::active();
    auto& change = change_.emplace(*ledger_, function);

    auto remove = leaf_walk([&](const auto& pointer) { change.remove(Identity::of(*pointer)); });
    remove.counted_only = true;
    remove.slots(leaving);

    auto add = leaf_walk([&]<class T>(const std::shared_ptr<T>& pointer) {
      if constexpr (std::is_base_of_v<MemberOwner, T>) {
        if (census_of(*pointer).listed()) note_class(*pointer);
      }
      change.add(AnyObject(pointer));
    });
    if (ledger_->owner) add.checks_keys_for = function;  // only a Module makes paths of them
    if (counted_) add.slots(entering);
    change.check();
  }

  void commit() {
    if (!change_) return;
    change_->commit();
    bind_slots(leaving_, nullptr, false);
    bind_slots(entering_, ledger_, counted_);
  }

 private:
  std::shared_ptr<Ledger> ledger_;
  Leaving& leaving_;
  Entering& entering_;
  std::optional<Ledger::Change<>> change_;
  bool counted_ = false;
};

/// The positions from `first` to `last` of the elements for which wanted(element) holds.
template <class Iterator, class Wanted>
std::vector<Iterator> positions_where(Iterator first, Iterator last, Wanted wanted) {
  std::vector<Iterator> positions;
  for (; first != last; ++first)
    if (wanted(*first)) positions.push_back(first);
  return positions;
}

/// The base of Tracked and the tracked containers: slots enter through an Exchange, and leave through one or
/// through release().
template <class Self>
class Holder : public Member {
 public:
  /// If either side refuses, neither changes.
  void swap(Self& other) {
    if (ledger_ == other.ledger_) {
      slots().swap(other.slots());
      return reordered();
    }
    Self for_this(other), for_other(static_cast<Self&>(*this));
    Exchange first("swap", ledger_, slots(), for_this.slots());
    Exchange second("swap", other.ledger_, other.slots(), for_other.slots());
    first.commit();
    second.commit();
    slots().swap(for_this.slots());
    other.slots().swap(for_other.slots());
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
  void exchange(std::string_view function, Leaving&& leaving, Entering&& entering) {
    Exchange(function, ledger_, leaving, entering).commit();
  }

  /// Takes `fresh`, which is bound to no ledger, in place of all its slots, and leaves it with the old ones.
  template <class Slots>
  void take(std::string_view function, Slots&& fresh) {
    exchange(function, slots(), fresh);
    slots().swap(fresh);
  }

  /// Tells the ledger that the paths of its objects may have changed.
  void reordered() const {
    if (ledger_) ledger_->changed();
  }

  /// For slots that leave with none in their place. It cannot be refused, so destructors may call it.
  template <class Slots>
  void release(Slots& leaving) {
    if (!ledger_) return;
    reordered();
    auto walk = leaf_walk([&](const auto& pointer) { ledger_->release(Identity::of(*pointer)); });
    walk.counted_only = true;
    walk.slots(leaving);
    bind_slots(leaving, nullptr, false);
  }

  auto& slots() { return HolderAccess::slots(static_cast<Self&>(*this)); }
  [[nodiscard]] std::size_t bytes() const override { return sizeof(Self); }

  void for_each_child(std::string& path, const std::function<void(const AnyObject&)>& visit) override {
    auto walk = leaf_walk([&](const auto& pointer) { visit(AnyObject(pointer)); });
    walk.path = &path;
    walk.slots(slots());
  }

  std::shared_ptr<Ledger> ledger_;
};

}  // namespace trainkern::detail
