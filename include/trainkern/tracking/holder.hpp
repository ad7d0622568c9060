#pragma once

#include <cstddef>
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
      NestedConstruction::finish(*owner);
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

/// The base of Tracked and the tracked containers: every change of their slots goes through an Exchange.
class Holder : public Member {
 protected:
  /// Slots that leave a holder and slots that enter it, each given as a function that calls visit(key, slot).
  ///
  /// The constructor throws if the ledger refuses. After commit() the holder must move the slots without fail.
  template <class Leaving, class Entering>
  class Exchange {
   public:
    Exchange(std::string_view function, const Holder& holder, Leaving leaving, Entering entering)
        : ledger_(holder.ledger_), leaving_(leaving), entering_(entering) {
      if (!ledger_) return;
      counted_ = ledger_->host || !DoNotTrack::active();
      auto& change = change_.emplace(*ledger_, function);

      auto remove = leaf_walk([&](const auto& pointer) { change.remove(Identity::of(*pointer)); });
      remove.counted_only = true;
      leaving_([&](const auto& key, const auto& slot) { remove.slot(key, slot); });

      std::string path;  // building it checks the keys, which only a Module needs
      auto add = leaf_walk([&](const auto& pointer) {
        note_class(*pointer);
        change.add(AnyObject(pointer));
      });
      add.path = ledger_->host ? &path : nullptr;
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

  Holder() = default;
  explicit Holder(Tracker& tracker) : ledger_(tracker.ledger_) {}

  template <class Leaf>
  Holder(std::string_view function, MemberOwner& owner, std::string_view name, std::type_identity<Leaf>)
      : Member(function, owner, name), ledger_(owner.ledger()) {
    static_assert(std::is_base_of_v<Trackable, Leaf>,
                  "the holders of a Module hold Modules: keep numbers in a Saved member, and give each "
                  "Parameter a Module");
  }

  ~Holder() = default;

  template <class Leaving, class Entering>
  void exchange(std::string_view function, Leaving leaving, Entering entering) {
    Exchange<Leaving, Entering>(function, *this, leaving, entering).commit();
  }

  static constexpr auto nothing = [](auto&&) {};

  template <class Key, class T>
  static auto one(const Key& key, Slot<T>& slot) {
    return [&key, &slot](auto&& visit) { visit(key, slot); };
  }

  template <class Iterator>
  static auto each(Iterator first, Iterator last) {
    return [first, last](auto&& visit) {
      for (Iterator slot = first; slot != last; ++slot) visit(nullptr, *slot);
    };
  }

  /// The slots at these positions of a sequence.
  template <class Iterator>
  static auto each(const std::vector<Iterator>& positions) {
    return [&positions](auto&& visit) {
      for (const Iterator& slot : positions) visit(nullptr, *slot);
    };
  }

  /// The positions of a standard container for which wanted(position) holds.
  template <class Container, class Wanted>
  static std::vector<typename Container::iterator> positions_in(Container& slots, const Wanted& wanted) {
    std::vector<typename Container::iterator> positions;
    for (auto position = slots.begin(); position != slots.end(); ++position)
      if (wanted(position)) positions.push_back(position);
    return positions;
  }

  template <class Self>
  static auto all(Self& holder) {
    return [&holder](auto&& visit) { HolderAccess::for_each_slot(holder, visit); };
  }

  /// Gives `self` the contents of `fresh`, which has no ledger and is left with the old ones.
  template <class Self>
  static void take(std::string_view function, Self& self, Self& fresh) {
    self.exchange(function, all(self), all(fresh));
    HolderAccess::swap_slots(self, fresh);
  }

  /// If either side refuses, neither changes.
  template <class Self>
  static void swap_contents(std::string_view function, Self& a, Self& b) {
    if (a.ledger_ == b.ledger_) {
      HolderAccess::swap_slots(a, b);
      a.reordered();
      return;
    }
    Self for_a(b), for_b(a);
    using All = decltype(all(a));
    Exchange<All, All> first(function, a, all(a), all(for_a));
    Exchange<All, All> second(function, b, all(b), all(for_b));
    first.commit();
    second.commit();
    HolderAccess::swap_slots(a, for_a);
    HolderAccess::swap_slots(b, for_b);
  }

  void reordered() const {
    if (ledger_) ledger_->changed();
  }

  /// For destructors: it cannot be refused.
  template <class Self>
  static void let_go(Self& self) {
    if (!self.ledger_) return;
    self.reordered();
    auto release = leaf_walk([&](const auto& pointer) { self.ledger_->release(Identity::of(*pointer)); });
    release.counted_only = true;
    release(self);
    all(self)([](const auto&, auto& slot) { slot.bind(nullptr, false); });
  }

  template <class Self>
  static void list_children(const Self& self, Contents& contents, std::string& path) {
    auto walk = leaf_walk([&](const auto& pointer) { contents.add_child(path, AnyObject(pointer)); });
    walk.path = &path;
    walk(self);
  }

 private:
  friend struct HolderAccess;

  template <class T>
  static void note_class(const T& object) {
    if constexpr (std::is_base_of_v<MemberOwner, T>) {
      if (static_cast<const MemberOwner&>(object).census_.listed()) MemberOwner::note_class(object);
    }
  }

  std::shared_ptr<Ledger> ledger_;
};

}  // namespace trainkern::detail
