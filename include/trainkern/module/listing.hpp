#pragma once

// The base classes of parameters and saved state, and the flat list of all that a tree of modules holds.

#include <algorithm>
#include <cstddef>
#include <memory>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "trainkern/module/state/reader.hpp"
#include "trainkern/module/state/writer.hpp"
#include "trainkern/module/storage.hpp"
#include "trainkern/module/trainable.hpp"
#include "trainkern/tracking/member.hpp"

namespace trainkern {

class Module;

namespace detail {

class AnyParameter;
class SavedMember;

/// All that a module reaches, depth first in declaration order, each thing once under its first path.
class Listing {
 public:
  struct ModuleEntry {
    std::string path;
    std::shared_ptr<Module> module;  // owning, so that a walk survives a callback that removes modules
  };
  struct TrainableEntry {
    std::string path;
    Trainable* trainable;
    AnyParameter* parameter = nullptr;  // the same object as `trainable`: exactly one of these two is set
    KeyedWeight* table = nullptr;
  };
  struct ParameterEntry {
    AnyParameter* parameter;
    Dtype dtype;
    std::size_t trainable;  // the index of its entry in `trainables`, which has its path
  };
  struct StateEntry {
    std::string path;
    SavedMember* member;
  };

  /// A further path to a module or a tied parameter that is listed already.
  struct Alias {
    std::string path, first_path;
    Module* module = nullptr;  // exactly one of these two is set
    AnyParameter* parameter = nullptr;
  };

  /// The listing of `root`. It is cached until the structure of the tree changes.
  template <class = void>  // so that trainkern::precompiled can hold it
  static std::shared_ptr<const Listing> of(const Module& root);

  /// The listing of the topmost module above `part`. Where a module has several parents, the first is followed.
  static std::shared_ptr<const Listing> of_whole(const Module& part);

  [[nodiscard]] const std::string& path_of(const ParameterEntry& entry) const {
    return trainables[entry.trainable].path;
  }

  void add_parameter(const std::string& path, AnyParameter& parameter);

  std::vector<ModuleEntry> modules;
  std::vector<TrainableEntry> trainables;
  std::vector<AnyGradient*> gradients;  ///< One for each of the trainables.
  std::vector<ParameterEntry> parameters;
  std::vector<StateEntry> states;
  std::vector<Alias> aliases;

 private:
  void add_module(std::string& path, std::shared_ptr<Module> module);

  std::unordered_map<const void*, std::size_t> seen_;  // from a module or a storage to its index in its list
};

/// A member that a checkpoint holds. The writer and the reader already have its path as their prefix.
class SavedMember : public Member {
 public:
  virtual void save(const StateWriter& writer) const = 0;
  virtual void load(const StateReader& reader) = 0;

 protected:
  using Member::Member;
  ~SavedMember() = default;
};

/// The part of a Parameter that does not depend on its scalar type.
class AnyParameter : public SavedMember, public Trainable {
 public:
  [[nodiscard]] virtual Shape shape() const = 0;

  [[nodiscard]] bool trainable() const final { return storage_->trainable; }
  void set_trainable(bool trainable) { storage_->trainable = trainable; }

  /// The same for parameters that are tied, and for no others.
  friend const std::shared_ptr<ParameterStorage>& storage_of(const AnyParameter& parameter) {
    return parameter.storage_;
  }

 protected:
  using SavedMember::SavedMember;
  TRAINKERN_DETAIL_NOINLINE ~AnyParameter() {
    previous_tied_->next_tied_ = next_tied_;
    next_tied_->previous_tied_ = previous_tied_;
  }

  /// This parameter, and all that are tied to it, give up their storage for the other's.
  void share_storage_of(AnyParameter& other) {
    other.storage_->changes = std::max(other.storage_->changes, storage_->changes) + 1;
    AnyParameter* tied = this;
    do {
      tied->storage_ = other.storage_;
      tied->structure_changed();
      tied = tied->next_tied_;
    } while (tied != this);
    // Makes one ring of the two.
    std::swap(next_tied_->previous_tied_, other.next_tied_->previous_tied_);
    std::swap(next_tied_, other.next_tied_);
  }

  std::shared_ptr<ParameterStorage> storage_;

 private:
  void list_in(Listing& listing, const std::string& path) final { listing.add_parameter(path, *this); }
  [[nodiscard]] AnyGradient& any_gradient() const final { return *storage_->gradient; }
  [[nodiscard]] Context model_context(const Context& call) const final { return owners_context(call); }

  AnyParameter *next_tied_ = this, *previous_tied_ = this;  // those that are tied form a ring
};

TRAINKERN_DETAIL_NOINLINE inline void Listing::add_parameter(const std::string& path, AnyParameter& parameter) {
  const ParameterStorage& storage = *storage_of(parameter);
  if (const auto [seen, is_new] = seen_.try_emplace(&storage, trainables.size()); !is_new) {
    aliases.push_back({.path = path, .first_path = trainables[seen->second].path, .parameter = &parameter});
    return;
  }
  parameters.push_back({.parameter = &parameter, .dtype = storage.dtype, .trainable = trainables.size()});
  trainables.push_back({.path = path, .trainable = &parameter, .parameter = &parameter});
}

}  // namespace detail
}  // namespace trainkern
