#pragma once

// Finds strays: modules that a model has as plain members or behind pointers, and so would neither train nor save.
//
// A plain member is found by its address, and what a tracked module made in its constructor by the order of
// construction. Both are certain. For the rest, the model's own bytes are compared with the addresses and the number of
// the modules that nobody uses as a model. No pointer that is found there is ever followed.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <vector>

#include "trainkern/core/type_name.hpp"
#include "trainkern/module/state/tree.hpp"

namespace trainkern::detail {

/// The search in one module of a model, among the objects on the census.
class StraySearch {
 public:
  StraySearch(const MemberOwner& owner, const std::vector<CensusRecord>& loose)
      : owner_(owner), loose_(loose), record_(owner.census_.record()) {
    // A class that has never been seen has no tracked member, so it starts with a plain one or has none.
    if (record_.type == nullptr && typeid(owner) != typeid(Module)) record_.extent.size = sizeof(Module) + 1;
    if (record_.type != nullptr) read_plain_words();
    std::size_t candidates = 0;
    for (const CensusRecord& other : loose) candidates += may_have_made(other) ? 1U : 0U;
    look_for_containers(candidates);
  }

  /// Whether `other` belongs to this module, and has something to lose.
  [[nodiscard]] bool is_stray(const CensusRecord& other) const {
    if (other.module == nullptr) return is_plain(other.extent.begin) && !is_saved_generator(other.extent.begin);
    if (other.standalone) return false;
    if (is_plain(other.extent.begin) || made_in_constructor(other)) return has_state(module_of(other));
    if (other.is_model) return false;

    const auto is_address = [&](std::uintptr_t word) {
      return word == other.extent.begin || word == reinterpret_cast<std::uintptr_t>(other.module);
    };
    const bool pointed_to = std::any_of(words_.begin(), words_.end(), is_address);
    if (may_have_made(other) && pointed_to) return has_state(module_of(other));
    if (other.thread != CensusEntry::this_thread()) return false;  // it may be at work there
    if (may_have_made(other) && has_vector_of_all_) return has_state(module_of(other));
    const bool may_belong = pointed_to || (may_have_made(other) && has_small_container_);
    return may_belong && has_unused_gradient(module_of(other));
  }

  static const Module& module_of(const CensusRecord& record) {
    return static_cast<const Module&>(*static_cast<const MemberOwner*>(record.module));
  }

 private:
  struct TensorCount final : TensorSink {
    void add(OutgoingTensor /*tensor*/) override { ++count; }
    void add_view(const std::string&, const Shape&, const StridedRows<const void>&) override { ++count; }
    void add_copy(const std::string&, const Shape&, Dtype, const void*) override { ++count; }
    void note_generator(const SeedGenerator& generator) override { generators.push_back(Extent::of(&generator)); }
    int count = 0;
    std::vector<Extent> generators;
  };

  /// Whether the address lies in a generator that this module's save_state writes, or that a plain sub-module saves.
  [[nodiscard]] bool is_saved_generator(std::uintptr_t address) const {
    TensorCount tensors;
    ModuleState::save_own(module_of(record_), StateWriter(tensors));
    for (const CensusRecord& other : loose_) {
      if (other.module != nullptr && is_plain(other.extent.begin))
        ModuleState::save(module_of(other), StateWriter(tensors));
    }
    const auto holds_it = [address](const Extent& generator) { return generator.contains(address); };
    return std::any_of(tensors.generators.begin(), tensors.generators.end(), holds_it);
  }

  static bool has_state(const Module& module) {
    TensorCount tensors;
    ModuleState::save(module, StateWriter(tensors));
    return tensors.count > 0;
  }

  /// A model that this module is a part of does not count.
  [[nodiscard]] bool has_unused_gradient(const Module& module) const {
    const auto listing = Listing::of(module);
    const auto is_owner = [&](const auto& entry) { return entry.module.get() == &owner_; };
    if (std::any_of(listing->modules.begin(), listing->modules.end(), is_owner)) return false;
    const auto has_gradient = [](const auto& entry) { return entry.trainable->squared_grad_norm() != 0; };
    return std::any_of(listing->trainables.begin(), listing->trainables.end(), has_gradient);
  }

  [[nodiscard]] bool made_later(const CensusRecord& other) const {
    return other.module != nullptr && other.thread == record_.thread && other.number > record_.number;
  }

  [[nodiscard]] bool made_in_constructor(const CensusRecord& other) const {
    return made_later(other) && other.number <= record_.last_inside;
  }

  /// Another of the same class is taken for a twin.
  [[nodiscard]] bool may_have_made(const CensusRecord& other) const {
    const bool twin = other.type != nullptr && record_.type != nullptr && *other.type == *record_.type;
    return made_later(other) && !other.is_model && !other.standalone && !other.on_stack && !twin;
  }

  /// Whether the address lies in this module, and in none of the parts that the library has put there.
  [[nodiscard]] bool is_plain(std::uintptr_t address) const {
    if (!record_.extent.contains(address) || record_.layer.contains(address)) return false;
    if (Extent::of(&owner_).contains(address)) return false;
    for (const Member* member = owner_.first_member_; member != nullptr; member = member->next_) {
      if (Extent::of(member, member->bytes()).contains(address)) return false;
    }
    return true;
  }

  void read_plain_words() {
    const void* const object = dynamic_cast<const void*>(&owner_);
    const std::byte* const bytes =
        static_cast<const std::byte*>(object) + (record_.extent.begin - reinterpret_cast<std::uintptr_t>(object));
    for (std::size_t offset = 0; offset < record_.extent.size; offset += sizeof(std::uintptr_t)) {
      if (is_plain(record_.extent.begin + offset))
        std::memcpy(&words_.emplace_back(), bytes + offset, sizeof(std::uintptr_t));
    }
  }

  /// A standard container has a pointer, and then the end of its elements or their count.
  void look_for_containers(std::size_t modules) {
    constexpr std::uintptr_t lowest_address = 1 << 16;
    constexpr std::size_t unique = sizeof(std::unique_ptr<Module>), shared = sizeof(std::shared_ptr<Module>);
    for (std::size_t i = 1; i < words_.size(); ++i) {
      const std::uintptr_t pointer = words_[i - 1], next = words_[i], bytes = next - pointer;
      if (pointer < lowest_address || pointer % alignof(void*) != 0 || next == 0 || bytes == 0) continue;
      if (bytes <= modules * (sizeof(std::string) + shared) || next <= modules) has_small_container_ = true;
      // Only at the first search, so that chance cannot cost a run its checkpoint.
      if (!owner_.census_.searched && (bytes == modules * unique || bytes == modules * shared))
        has_vector_of_all_ = true;
    }
  }

  const MemberOwner& owner_;
  const std::vector<CensusRecord>& loose_;
  CensusRecord record_;
  std::vector<std::uintptr_t> words_;  // the plain members
  bool has_small_container_ = false;   // with no more elements than there are modules that it may have made
  bool has_vector_of_all_ = false;     // of exactly so many pointers
};

/// Throws Error if any module of the model has a stray with weights or saved state.
template <class = void>  // so that trainkern::precompiled can hold it
TRAINKERN_DETAIL_COLD void refuse_strays(const FunctionName& function, const Module& model) {
  std::vector<CensusRecord> loose;
  CensusEntry::for_each([&](const CensusRecord& record) {
    if (record.module != static_cast<const MemberOwner*>(&model)) loose.push_back(record);
  });
  const auto listing = Listing::of(model);
  for (const auto& [path, module] : listing->modules) {
    const StraySearch search(*module, loose);
    for (const CensusRecord& other : loose) {
      if (!search.is_stray(other)) continue;
      const std::string owner = path.empty() ? "the model" : "the module \"" + path + "\"";
      if (other.module == nullptr) fail(function, owner, " has ", other.complaint);
      const Module& stray = StraySearch::module_of(other);
      const std::string type = type_name(typeid(stray));
      fail(function, owner, " has a ", type, " as a plain member or behind a pointer, where it is neither trained nor ",
           "saved: hold it in a Tracked<", type, ">, or several in a TrackedVector or TrackedMap. If it is a model of ",
           "its own, call its set_standalone()");
    }
    census_of(*module).searched = true;
  }
}

TRAINKERN_DETAIL_PRECOMPILED(void refuse_strays<void>(const FunctionName&, const Module&));

}  // namespace trainkern::detail
