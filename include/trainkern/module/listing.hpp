#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "trainkern/module/state/tensor.hpp"

namespace trainkern {

class Module;
class StateReader;
class StateWriter;

namespace detail {

class Listing;

/// A named part of a Module: a parameter, a holder or saved state. It is on its owner's list for as long as both live.
class Member {
 public:
  Member(const Member&) = delete;
  Member& operator=(const Member&) = delete;

 protected:
  Member() = default;
  Member(std::string_view function, Module& owner, std::string_view name);
  ~Member();

  /// Tells the owner, and all that hold it, to list their contents anew.
  void structure_changed() const;

 private:
  friend class trainkern::Module;
  friend class Listing;
  virtual void list(Listing& listing, std::string& path) = 0;

  Module* owner_ = nullptr;
  std::string name_;
};

/// A member that a checkpoint holds. The writer and the reader stand at its path.
class SavedMember : public Member {
 public:
  virtual void save(const StateWriter& writer) const = 0;
  virtual void load(const StateReader& reader) = 0;

 protected:
  using Member::Member;
  ~SavedMember() = default;
};

/// What a Parameter is whatever its scalar type.
class AnyParameter : public SavedMember {
 public:
  [[nodiscard]] virtual Shape shape() const = 0;
  [[nodiscard]] virtual bool trainable() const = 0;
  virtual void set_trainable(bool trainable) = 0;

 protected:
  using SavedMember::SavedMember;
  ~AnyParameter() = default;
};

/// All that a module reaches, depth first in declaration order, each thing once under its first path.
class Listing {
 public:
  struct ModuleEntry {
    std::string path;
    std::shared_ptr<Module> module;  // a share, so that a walk survives a callback that removes modules
  };
  struct ParameterEntry {
    std::string path;
    AnyParameter* parameter;
    Dtype dtype;
  };
  struct StateEntry {
    std::string path;
    SavedMember* member;
  };

  explicit Listing(Module& root);

  void add_module(std::string& path, std::shared_ptr<Module> module);

  void add_parameter(const std::string& path, AnyParameter& parameter, Dtype dtype, const void* storage) {
    if (seen_.insert(storage).second) parameters.push_back({path, &parameter, dtype});
  }

  std::vector<ModuleEntry> modules;
  std::vector<ParameterEntry> parameters;
  std::vector<StateEntry> states;

 private:
  std::unordered_set<const void*> seen_;
};

}  // namespace detail
}  // namespace trainkern
