#pragma once

// Finds strays: modules that a model has as plain members or behind pointers, and so would neither train nor save.
//
// A plain member is found by its address, and what a tracked module made in its constructor by the order of
// construction. Both are certain. For the rest, the model's own bytes are compared with the addresses of modules that
// nobody uses as a model. No pointer that is found there is ever followed.

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

#include "trainkern/core/type_name.hpp"
#include "trainkern/module/state/tree.hpp"

namespace trainkern::detail {

/// The search in one module of a model.
class StraySearch {
 public:
  explicit StraySearch(const MemberOwner& owner)
      : owner_(owner), record_(owner.census_.with_record([](const CensusRecord& record, auto) { return record; })) {
    // A class that has never been seen has no tracked member, so it starts with a plain one or has none.
    if (record_.type == nullptr && typeid(owner) != typeid(Module)) record_.extent.size = sizeof(Module) + 1;
  }

  /// The first of `loose` that belongs to this module and has something to lose, or null.
  [[nodiscard]] const CensusRecord* find_among(const std::vector<CensusRecord>& loose) const {
    const std::vector<std::uintptr_t> words = plain_words();
    const auto made_later = [&](const CensusRecord& other) { return may_have_made(other); };
    const bool has_container = has_container_for(words, std::count_if(loose.begin(), loose.end(), made_later));
    for (const CensusRecord& other : loose) {
      if (other.module == nullptr) {
        if (is_plain(other.extent.begin) && !is_saved_generator(other.extent.begin)) return &other;
        continue;
      }
      const auto is_address = [&](std::uintptr_t word) {
        return word == other.extent.begin || word == reinterpret_cast<std::uintptr_t>(other.module);
      };
      const bool pointed_to = !other.is_model && std::any_of(words.begin(), words.end(), is_address);
      const bool belongs = is_plain(other.extent.begin) || made_in_constructor(other);
      if ((belongs || (pointed_to && may_have_made(other))) && has_state(module_of(other))) return &other;
      // A module from elsewhere, or one that may lie in a container, counts once it has a gradient that nobody uses.
      const bool may_belong = pointed_to || (has_container && may_have_made(other));
      if (may_belong && other.thread == CensusEntry::this_thread() && has_gradient(module_of(other))) return &other;
    }
    return nullptr;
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

  /// Whether the address lies in a generator that this module's save_state writes.
  [[nodiscard]] bool is_saved_generator(std::uintptr_t address) const {
    TensorCount tensors;
    ModuleState::save_own(module_of(record_), StateWriter(tensors));
    const auto holds_it = [address](const Extent& generator) { return generator.contains(address); };
    return std::any_of(tensors.generators.begin(), tensors.generators.end(), holds_it);
  }

  static bool has_state(const Module& module) {
    TensorCount tensors;
    ModuleState::save(module, StateWriter(tensors));
    return tensors.count > 0;
  }

  /// A model that this module is a part of does not count.
  [[nodiscard]] bool has_gradient(const Module& module) const {
    const auto listing = Listing::of(module);
    const auto is_owner = [&](const auto& entry) { return entry.module.get() == &owner_; };
    if (std::any_of(listing->modules.begin(), listing->modules.end(), is_owner)) return false;
    const auto has_one = [](const auto& entry) { return entry.trainable->squared_grad_norm() != 0; };
    return std::any_of(listing->trainables.begin(), listing->trainables.end(), has_one);
  }

  [[nodiscard]] bool made_in_constructor(const CensusRecord& other) const {
    return other.thread == record_.thread && other.number > record_.number && other.number <= record_.last_inside;
  }

  /// Another of the same class is taken for a twin.
  [[nodiscard]] bool may_have_made(const CensusRecord& other) const {
    const bool twin = other.type != nullptr && record_.type != nullptr && *other.type == *record_.type;
    return other.module != nullptr && !other.is_model && !twin && other.thread == record_.thread &&
           other.number > record_.number;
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

  /// The module's plain members, as numbers of a pointer's size.
  [[nodiscard]] std::vector<std::uintptr_t> plain_words() const {
    std::vector<std::uintptr_t> words;
    if (record_.type == nullptr) return words;
    const auto* const bytes = static_cast<const std::byte*>(dynamic_cast<const void*>(&owner_));
    const std::size_t start = record_.extent.begin - reinterpret_cast<std::uintptr_t>(bytes);
    for (std::size_t offset = 0; offset < record_.extent.size; offset += sizeof(std::uintptr_t)) {
      if (is_plain(record_.extent.begin + offset))
        std::memcpy(&words.emplace_back(), bytes + start + offset, sizeof(std::uintptr_t));
    }
    return words;
  }

  /// Whether the words look like a standard container of at most `most` elements: a pointer that is followed by the end
  /// of so many pointers, with or without a name each, or by their count.
  static bool has_container_for(const std::vector<std::uintptr_t>& words, std::ptrdiff_t most) {
    constexpr std::uintptr_t lowest_address = 1 << 16;
    constexpr std::uintptr_t element_bytes = sizeof(std::string) + sizeof(std::shared_ptr<Module>);
    const auto count = static_cast<std::uintptr_t>(most);
    const auto starts_container = [&](std::uintptr_t pointer, std::uintptr_t next) {
      if (pointer < lowest_address || pointer % alignof(void*) != 0) return false;
      return (next > pointer && next - pointer <= count * element_bytes) || (next > 0 && next <= count);
    };
    return std::adjacent_find(words.begin(), words.end(), starts_container) != words.end();
  }

  const MemberOwner& owner_;
  CensusRecord record_;
};

/// Throws Error if any module of the model has a stray with weights or saved state.
template <class = void>  // so that trainkern::precompiled can hold it
TRAINKERN_DETAIL_COLD void refuse_strays(const FunctionName& function, const Module& model) {
  std::vector<CensusRecord> loose;
  CensusEntry::for_each([&](const CensusRecord& record) {
    if (record.module != static_cast<const MemberOwner*>(&model)) loose.push_back(record);
  });
  if (loose.empty()) return;
  const auto listing = Listing::of(model);
  for (const auto& [path, module] : listing->modules) {
    const CensusRecord* const stray = StraySearch(*module).find_among(loose);
    if (stray == nullptr) continue;
    const std::string owner = path.empty() ? "the model" : "the module \"" + path + "\"";
    if (stray->module == nullptr) fail(function, owner, " has ", stray->complaint);
    const std::string type = type_name(typeid(StraySearch::module_of(*stray)));
    fail(function, owner, " has a ", type, " as a plain member or behind a pointer, where it is neither trained nor ",
         "saved: hold it in a Tracked<", type, ">, or several in a TrackedVector or TrackedMap. If it is a model of ",
         "its own, call its set_standalone()");
  }
}

TRAINKERN_DETAIL_PRECOMPILED(void refuse_strays<void>(const FunctionName&, const Module&));

}  // namespace trainkern::detail
