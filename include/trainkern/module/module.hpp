#pragma once

#include <algorithm>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <unordered_set>
#include <utility>
#include <vector>

#include "trainkern/module/listing.hpp"
#include "trainkern/module/state/reader.hpp"
#include "trainkern/module/summary.hpp"
#include "trainkern/tracking/ledger.hpp"

namespace trainkern {

template <class T>
class Parameter;

namespace detail {
class Holder;
struct ModuleState;
}  // namespace detail

/// A node of a model. It knows the Parameter, Saved and Tracked members that were made with it as their owner, and
/// through them the whole tree. A Module that is a plain member of another is not part of that tree.
///
/// Walks go depth first in declaration order, and meet a shared module or a tied parameter once, under its
/// first path. They allocate nothing while the structure stays as it is.
class Module : public Trackable {
 public:
  Module() = default;
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;

  ~Module() override {
    for (detail::Member* member : members_) member->owner_ = nullptr;
    if (!ledger_) return;
    for (const detail::AnyObject* child : ledger_->stores.front().objects) host_.left(*child);
    ledger_->host = nullptr;
  }

  /// Pairs of a path, such as "children.0.rnn.kernel", and a reference. Throws Error if a parameter has
  /// another scalar type.
  template <class T>
  [[nodiscard]] std::vector<std::pair<std::string, Parameter<T>&>> named_parameters() {
    return list_parameters<T, Parameter<T>>();
  }
  template <class T>
  [[nodiscard]] std::vector<std::pair<std::string, const Parameter<T>&>> named_parameters() const {
    return list_parameters<T, const Parameter<T>>();
  }

  /// Calls visit(path, parameter) or visit(parameter), which must take a Parameter of any scalar type.
  template <class Visit>
  void for_each_parameter(Visit&& visit) {
    visit_parameters<false>(visit);
  }
  template <class Visit>
  void for_each_parameter(Visit&& visit) const {
    visit_parameters<true>(visit);
  }

  /// Calls visit(path, module) or visit(module), for this one first, whose path is empty.
  template <class Visit>
  void for_each_module(Visit&& visit) {
    const auto contents = listing();
    for (const auto& entry : contents->modules) call(visit, entry.path, *entry.module);
  }
  template <class Visit>
  void for_each_module(Visit&& visit) const {
    const auto contents = listing();
    for (const auto& entry : contents->modules) call(visit, entry.path, std::as_const(*entry.module));
  }

  /// Freezes or thaws every module and parameter that the tree holds now.
  void set_trainable(bool trainable) {
    const auto contents = listing();
    for (const auto& entry : contents->modules) entry.module->trainable_ = trainable;
    for (const auto& entry : contents->parameters) entry.parameter->set_trainable(trainable);
  }

  /// What set_trainable() last said, for a module that trains more than Parameters, such as a hash table.
  [[nodiscard]] bool trainable() const { return trainable_; }

  /// Until unlock(), adding a member or a sub-module anywhere in the tree throws Error with this message.
  /// Replacing and removing are allowed. A module is locked for as long as one that holds it is.
  void lock(std::string message = "the module is locked") { lock_ = std::move(message); }
  void unlock() { lock_.reset(); }
  [[nodiscard]] bool locked() const { return host_.lock_message() != nullptr; }

  /// A table of the parameters' paths, types, shapes and counts, with totals.
  [[nodiscard]] std::string summary() const { return detail::summarize(*listing()); }

 protected:
  /// For state that a Saved member cannot hold: sizes that depend on each other, or data too large to copy.
  virtual void save_state(StateWriter& /*writer*/) const {}
  /// Reads what save_state() wrote. It must change nothing itself, and leave that to the reader's commit.
  virtual void load_state(StateReader& /*reader*/) {}

 private:
  friend class detail::Holder;
  friend class detail::Listing;
  friend class detail::Member;
  friend struct detail::ModuleState;

  /// Keeps the links from children to parents, along which locks, changes and the search for cycles travel.
  class Host final : public detail::LedgerHost {
   public:
    explicit Host(Module& module) : module_(module) {}

    [[nodiscard]] const std::string* lock_message() const override {
      const std::string* message = nullptr;
      module_.climb([&](const Module& above) {
        if (!message && above.lock_) message = &*above.lock_;
      });
      return message;
    }

    void admit(std::string_view function, const detail::AnyObject& object) override {
      Module* const child = object.get<Module>();
      if (!child) return;
      module_.climb([&](const Module& above) {
        if (&above == child) detail::fail(function, "the module would hold itself, which is a cycle");
      });
      auto& parents = child->parents_;
      if (parents.size() == parents.capacity()) parents.reserve(2 * parents.size() + 1);
    }

    void entered(const detail::AnyObject& object) override {
      if (Module* child = object.get<Module>()) child->parents_.push_back(&module_);
    }

    void left(const detail::AnyObject& object) override {
      if (Module* child = object.get<Module>()) std::erase(child->parents_, &module_);
    }

    void changed() override {
      module_.climb([](const Module& above) { above.listing_.reset(); });
    }

   private:
    Module& module_;
  };

  /// Visits this module and, once each, all that hold it.
  template <class Visit>
  void climb(Visit visit) const {
    const Module* module = this;
    for (; module->parents_.size() == 1; module = module->parents_.front()) visit(*module);
    if (module->parents_.empty()) return visit(*module);
    std::vector<const Module*> pending{module};
    std::unordered_set<const Module*> seen;
    while (!pending.empty()) {
      module = pending.back();
      pending.pop_back();
      visit(*module);
      for (const Module* parent : module->parents_)
        if (seen.insert(parent).second) pending.push_back(parent);
    }
  }

  [[nodiscard]] std::shared_ptr<const detail::Listing> listing() const {
    const std::scoped_lock guard(listing_mutex_);
    if (!listing_) listing_ = std::make_shared<detail::Listing>(const_cast<Module&>(*this));
    return listing_;
  }

  const std::shared_ptr<detail::Ledger>& ledger() {
    if (ledger_) return ledger_;
    auto ledger = std::make_shared<detail::Ledger>();
    const auto is_module = [](const detail::AnyObject& object) { return object.get<Module>() != nullptr; };
    ledger->stores.push_back({"modules", is_module, {}, {}});
    ledger->host = &host_;
    return ledger_ = std::move(ledger);
  }

  template <class T, class Listed>
  [[nodiscard]] std::vector<std::pair<std::string, Listed&>> list_parameters() const {
    const auto contents = listing();
    std::vector<std::pair<std::string, Listed&>> listed;
    listed.reserve(contents->parameters.size());
    for (const auto& entry : contents->parameters) {
      if (entry.dtype != detail::dtype_of<T>()) {
        detail::fail("named_parameters", entry.path, " is ", detail::info_of(entry.dtype).name, ", not ",
                     detail::info_of(detail::dtype_of<T>()).name, "; for_each_parameter serves a mixed model");
      }
      listed.emplace_back(entry.path, static_cast<Listed&>(*entry.parameter));
    }
    return listed;
  }

  template <bool Const, class Visit>
  void visit_parameters(Visit& visit) const {
    const auto contents = listing();
    for (const auto& entry : contents->parameters) {
      detail::with_real_type(entry.dtype, [&]<class T>(T) {
        using Visited = std::conditional_t<Const, const Parameter<T>, Parameter<T>>;
        call(visit, entry.path, static_cast<Visited&>(*entry.parameter));
      });
    }
  }

  template <class Visit, class Item>
  static void call(Visit& visit, const std::string& path, Item& item) {
    if constexpr (std::is_invocable_v<Visit&, const std::string&, Item&>) {
      visit(path, item);
    } else {
      visit(item);
    }
  }

  Host host_{*this};
  std::vector<detail::Member*> members_;
  std::vector<Module*> parents_;
  std::shared_ptr<detail::Ledger> ledger_;  // made for the first holder
  std::optional<std::string> lock_;
  bool trainable_ = true;
  mutable std::mutex listing_mutex_;  // const walks may run on several threads
  mutable std::shared_ptr<const detail::Listing> listing_;
};

namespace detail {

inline Member::Member(std::string_view function, Module& owner, std::string_view name) : owner_(&owner), name_(name) {
  check_name(function, name);
  for (const Member* other : owner.members_)
    if (other->name_ == name) fail(function, "the module has a member \"", name, "\" already");
  if (const std::string* message = owner.host_.lock_message()) fail(function, *message);
  structure_changed();
  owner.members_.push_back(this);
}

inline Member::~Member() {
  if (owner_) std::erase(owner_->members_, this);
  structure_changed();
}

inline void Member::structure_changed() const {
  if (owner_) owner_->host_.changed();
}

inline Listing::Listing(Module& root) {
  std::string path;
  add_module(path, std::shared_ptr<Module>(std::shared_ptr<Module>(), &root));  // the root owns the listing
  seen_ = decltype(seen_)();
}

inline void Listing::add_module(std::string& path, std::shared_ptr<Module> module) {
  if (!seen_.insert(module.get()).second) return;
  const auto& members = module->members_;
  modules.push_back({path, std::move(module)});
  const std::size_t length = path.size();
  for (Member* member : members) {
    path.append(length > 0 ? "." : "").append(member->name_);
    member->list(*this, path);
    path.resize(length);
  }
}

/// All that a tree saves: parameters, Saved members, and what save_state() adds.
struct ModuleState {
  static void save(const Module& root, const StateWriter& writer) {
    const auto contents = root.listing();
    for (const auto& entry : contents->parameters) entry.parameter->save(writer.under(entry.path));
    for (const auto& entry : contents->states) entry.member->save(writer.under(entry.path));
    for (const auto& entry : contents->modules) {
      StateWriter own = writer.under(entry.path);
      entry.module->save_state(own);
    }
  }

  static void load(Module& root, const StateReader& reader) {
    const auto contents = root.listing();
    for (const auto& entry : contents->parameters) entry.parameter->load(reader.under(entry.path));
    for (const auto& entry : contents->states) entry.member->load(reader.under(entry.path));
    for (const auto& entry : contents->modules) {
      StateReader own = reader.under(entry.path);
      entry.module->load_state(own);
    }
  }
};

}  // namespace detail
}  // namespace trainkern
