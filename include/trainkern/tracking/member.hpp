#pragma once

// Named members and their owners: the tree that Modules form, without what makes it a model.

#include <concepts>
#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_set>
#include <utility>
#include <vector>

#include "trainkern/core/census.hpp"
#include "trainkern/core/kept_context.hpp"
#include "trainkern/tracking/ledger.hpp"
#include "trainkern/tracking/structure.hpp"

namespace trainkern {
class Module;
}

namespace trainkern::detail {

class Listing;
class StraySearch;

/// A base of the library's own layers. The search for untracked modules (strays.hpp) skips their plain members.
struct LibraryLayer {};

/// The most owners on one path from a root. Walks and destructors recurse, and paths grow, with the depth.
inline constexpr std::size_t max_nesting = 1000;

[[noreturn]] inline void refuse_nesting(std::string_view function) {
  fail(function, "modules would nest more than ", max_nesting, " deep, which is the limit");
}

/// Counts the owners that this thread is building inside each other's constructors, before any holds the next.
class NestedConstruction {
 public:
  NestedConstruction() {
    if (depth() == max_nesting) refuse_nesting("emplace");
    ++depth();
  }
  ~NestedConstruction() { --depth(); }
  NestedConstruction(const NestedConstruction&) = delete;
  NestedConstruction& operator=(const NestedConstruction&) = delete;

 private:
  static std::size_t& depth() {
    thread_local std::size_t constructors = 0;
    return constructors;
  }
};

/// A named part of an owner. It is on its owner's list for as long as both live.
class Member {
 public:
  Member(const Member&) = delete;
  Member& operator=(const Member&) = delete;

 protected:
  Member() = default;
  /// Throws Error on a name that is empty, taken or has a dot, or a locked owner.
  Member(std::string_view function, MemberOwner& owner, std::string_view name);
  /// A member without a name, whose path is its owner's.
  explicit Member(MemberOwner& owner);
  ~Member();

  /// Tells the owner, and all that hold it, to list their contents anew.
  void structure_changed() const;
  [[nodiscard]] const std::string& name() const { return name_; }
  /// `call`, filled in from the owner's context.
  [[nodiscard]] Context owners_context(const Context& call) const;

 private:
  friend class Listing;
  friend class MemberOwner;
  friend class StraySearch;
  /// Its size, if its own bytes hold a value, a module, or pointers that could be taken for a container.
  [[nodiscard]] virtual std::size_t bytes() const { return sizeof(Member); }
  /// A weight or a saved value adds itself to its owner's listing.
  virtual void list_in(Listing& /*listing*/, const std::string& /*path*/) {}
  /// A holder calls visit(object) for each that it has, with `path` extended to that object's.
  virtual void for_each_child(std::string& /*path*/, const std::function<void(const AnyObject&)>& /*visit*/) {}
  void join_owner();

  MemberOwner* owner_ = nullptr;
  Member *previous_ = nullptr, *next_ = nullptr;  // among the owner's, in declaration order
  std::string name_;
};

/// A node of a tree. Its holders give it children, and it knows its parents.
class MemberOwner : public Trackable {
 public:
  MemberOwner(const MemberOwner&) = delete;
  MemberOwner& operator=(const MemberOwner&) = delete;

  /// Until unlock(), adding a member or a sub-module anywhere in the tree throws Error with this message.
  /// Replacing and removing are allowed. A module is locked for as long as one that holds it is.
  void lock(std::string message = "the module is locked") { lock_ = std::move(message); }
  void unlock() { lock_.reset(); }
  [[nodiscard]] bool locked() const { return lock_message() != nullptr; }

 protected:
  /// `bytes` is the size of the class that all owners derive from.
  explicit MemberOwner(std::size_t bytes) : census_(CensusRecord{.module = this, .extent = Extent::of(this, bytes)}) {}
  TRAINKERN_DETAIL_NOINLINE ~MemberOwner() override {
    for (Member* member = first_member_; member != nullptr; member = member->next_) member->owner_ = nullptr;
    if (!ledger_) return;
    for (const AnyObject* child : ledger_->stores.front().objects) ledger_->left(*child);
    ledger_->owner = nullptr;
  }

 private:
  friend class trainkern::Module;
  friend class Listing;
  template <class>
  friend class Holder;
  friend class Member;
  friend class StraySearch;
  friend const CensusEntry& census_of(const MemberOwner& owner) { return owner.census_; }

  template <class = void>  // so that only a program with holders compiles it
  class Children;

  using Owners = std::vector<const MemberOwner*>;

  /// A part that is in evaluation already stays as it is, with all that it holds.
  void enter_evaluation() {
    if (!training_) return;
    training_ = false;
    if (!ledger_) return;
    for (const AnyObject* child : ledger_->stores.front().objects) child->get<MemberOwner>()->enter_evaluation();
  }

  /// Follows a change of its own context or of its parents, and passes it down as far as it makes a difference.
  TRAINKERN_DETAIL_NOINLINE void update_context() {
    std::optional<KeptContext> merged;
    if (own_context_) merged = *own_context_;
    for (const MemberOwner* parent : parents_) {
      if (!parent->context_) continue;
      if (!merged) merged = parent->context_;
      merged->inherit_from(*parent->context_);
    }
    const bool same = merged && context_ ? merged->same_as(*context_) : !merged && !context_;
    if (same) return;
    context_.swap(merged);
    if (!ledger_) return;
    for (const AnyObject* child : ledger_->stores.front().objects) child->get<MemberOwner>()->update_context();
  }

  /// The message of the nearest lock at or above this owner, or null.
  [[nodiscard]] TRAINKERN_DETAIL_NOINLINE const std::string* lock_message() const {
    const std::string* message = nullptr;
    visit_upwards([&](const MemberOwner& above) {
      if (message == nullptr && above.lock_) message = &*above.lock_;
    });
    return message;
  }

  /// Drops the cached listings of this owner and of all that hold it. Commits and destructors call this, so it must not
  /// allocate: its queue is linked through the owners themselves.
  TRAINKERN_DETAIL_NOINLINE void drop_listings() const {
    const MemberOwner* last = this;
    for (const MemberOwner* owner = this; owner != nullptr; owner = owner->next_in_queue_) {
      for (const MemberOwner* parent : owner->parents_) {
        const bool queued = parent->next_in_queue_ != nullptr || parent == last;
        if (queued) continue;
        last->next_in_queue_ = parent;
        last = parent;
      }
    }
    for (const MemberOwner* owner = this; owner != nullptr; owner = std::exchange(owner->next_in_queue_, nullptr))
      owner->contents_.reset();
  }

  /// Visits this owner and all that hold it, nearest first. Returns the number of owners on the longest way up.
  template <class Visit>
  std::size_t visit_upwards(const Visit& visit) const {
    const MemberOwner* owner = this;
    std::size_t levels = 0;
    for (; owner->parents_.size() <= 1; owner = owner->parents_.front()) {
      visit(*owner);
      ++levels;
      if (owner->parents_.empty()) return levels;
    }
    return levels + owner->count_levels([&](const MemberOwner& above, Owners& next_level) {
      visit(above);
      next_level.insert(next_level.end(), above.parents_.begin(), above.parents_.end());
    });
  }

  /// A breadth-first walk from this owner, which returns the number of levels. expand(owner, next level) appends that
  /// owner's neighbours.
  template <class Expand>
  [[nodiscard]] TRAINKERN_DETAIL_NOINLINE std::size_t count_levels(const Expand& expand) const {
    std::size_t levels = 0;
    for (Owners level{this}; !level.empty(); ++levels) {
      Owners next_level;
      std::unordered_set<const void*> seen;
      for (const MemberOwner* owner : level) {
        if (seen.insert(owner).second) expand(*owner, next_level);
      }
      level.swap(next_level);
    }
    return levels;
  }

  template <class Lazy = void>
  const std::shared_ptr<Ledger>& ledger() {
    if (!ledger_) ledger_ = std::make_shared<Children<Lazy>>(*this);
    return ledger_;
  }

  Member *first_member_ = nullptr, *last_member_ = nullptr;
  std::unordered_set<std::string_view> names_;  // of the members
  Owners parents_;
  mutable const MemberOwner* next_in_queue_ = nullptr;  // null outside drop_listings()
  std::shared_ptr<Ledger> ledger_;                      // made for the first holder
  std::optional<std::string> lock_;
  mutable std::mutex contents_mutex_;                // const walks may run on several threads
  mutable std::shared_ptr<const Listing> contents_;  // kept until the tree below changes
  CensusEntry census_;
  bool training_ = true;
  std::unique_ptr<const KeptContext> own_context_;
  std::optional<KeptContext> context_;  // its own, filled in from its parents'
};

/// Tells the census the class of an owner, and so where it ends.
template <class T>
void note_class(const T& owner) {
  if (std::is_same_v<T, Module>) return;
  census_of(owner).note_class(typeid(T), Extent::of(std::addressof(owner)), std::is_base_of_v<LibraryLayer, T>);
}

/// The first argument of a member's constructor: a reference to its owner, which notes the owner's class.
class Owner {
 public:
  template <std::derived_from<MemberOwner> T>
  Owner(T& owner) : owner_(owner) {
    note_class(owner);
  }

  operator MemberOwner&() const { return owner_; }

 private:
  MemberOwner& owner_;
};

/// An owner's ledger. It keeps the links from children to parents, along which locks, changes and the search for cycles
/// travel.
template <class>
class MemberOwner::Children final : public Ledger {
 public:
  explicit Children(const MemberOwner& module) {
    const auto is_child = [](const AnyObject& object) { return object.get<MemberOwner>() != nullptr; };
    stores.push_back({.name = "modules", .matches = is_child});
    owner = &module;
  }

 private:
  [[nodiscard]] const std::string* lock_message() const override { return owner ? owner->lock_message() : nullptr; }
  void changed() const override {
    if (owner) owner->drop_listings();
  }

  void admit(std::string_view function, const AnyObject& object) override {
    auto* const child = object.get<MemberOwner>();
    if (child == nullptr) return;
    const std::size_t levels_above = owner->visit_upwards([&](const MemberOwner& above) {
      if (&above == child) fail(function, "the module would hold itself, which is a cycle");
    });
    if (levels_above + levels_from(*child) > max_nesting) refuse_nesting(function);
    // entered() must not fail, so the room for the new parent is made here.
    auto& parents = child->parents_;
    if (parents.size() == parents.capacity()) parents.reserve(2 * parents.size() + 1);
  }

  /// The number of owners on the longest way down.
  static std::size_t levels_from(const MemberOwner& top) {
    if (!top.ledger_ || top.ledger_->empty()) return 1;
    return top.count_levels([](const MemberOwner& above, Owners& next_level) {
      if (!above.ledger_) return;
      for (const AnyObject* child : above.ledger_->stores.front().objects)
        next_level.push_back(child->get<MemberOwner>());
    });
  }

  void entered(const AnyObject& object) override {
    auto* const child = object.get<MemberOwner>();
    if (child == nullptr || owner == nullptr) return;
    child->parents_.push_back(owner);
    child->census_.leave();
    if (!owner->training_) child->enter_evaluation();
    if (owner->context_) child->update_context();
  }

  void left(const AnyObject& object) override {
    auto* const child = object.get<MemberOwner>();
    if (child == nullptr) return;
    std::erase(child->parents_, owner);
    if (child->context_) child->update_context();
  }
};

TRAINKERN_DETAIL_NOINLINE inline Member::Member(std::string_view function, MemberOwner& owner, std::string_view name)
    : owner_(&owner), name_(name) {
  check_name(function, name);
  if (owner.names_.contains(name)) fail(function, "the module has a member \"", name, "\" already");
  if (const std::string* message = owner.lock_message()) fail(function, *message);
  owner.names_.insert(name_);
  join_owner();
}

inline Member::Member(MemberOwner& owner) : owner_(&owner) { join_owner(); }

inline void Member::join_owner() {
  structure_changed();
  previous_ = owner_->last_member_;
  Member*& link_to_this = previous_ != nullptr ? previous_->next_ : owner_->first_member_;
  link_to_this = this;
  owner_->last_member_ = this;
}

TRAINKERN_DETAIL_NOINLINE inline Member::~Member() {
  if (owner_ == nullptr) return;
  Member*& link_forward = previous_ != nullptr ? previous_->next_ : owner_->first_member_;
  Member*& link_back = next_ != nullptr ? next_->previous_ : owner_->last_member_;
  link_forward = next_;
  link_back = previous_;
  owner_->names_.erase(name_);
  structure_changed();
}

inline Context Member::owners_context(const Context& call) const {
  return owner_ != nullptr && owner_->context_ ? owner_->context_->complete(call) : call;
}

inline void Member::structure_changed() const {
  if (owner_ != nullptr) owner_->drop_listings();
}

}  // namespace trainkern::detail
