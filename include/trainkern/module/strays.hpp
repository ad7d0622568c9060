#pragma once

// Finds strays: modules that a model has as plain members or behind pointers, and so would neither train nor save.
//
// A plain member is found by its address, and what a tracked module made in its constructor by the order of
// construction. Both are certain. For the rest, the model's own bytes are searched for the address of a module that
// nobody uses as a model, or for a container that is the right size to hold such modules. No pointer that is found
// there is ever followed.
//
// The candidates come from the census: the list of living objects with state that no model holds.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>

#include "trainkern/core/buffer.hpp"
#include "trainkern/core/type_name.hpp"
#include "trainkern/module/state/access.hpp"

namespace trainkern::detail {

/// The search in one module of a model, among the objects on the census. Every program with an optimizer compiles it,
/// so it is cold code of plain loops.
class StraySearch {
 public:
  TRAINKERN_DETAIL_COLD StraySearch(const Module& module, Moment model_trains_since,
                                    std::span<const CensusRecord> census)
      : module_(module), census_(census), record_(census_of(module).record()) {
    if (record_.made < model_trains_since)
      record_.training_since = std::min(record_.training_since, model_trains_since);
    // A class that has never been seen has no tracked member, so it starts with a plain one or has none.
    if (record_.type == nullptr && typeid(module) != typeid(Module)) record_.extent.size = sizeof(Module) + 1;
    if (record_.type != nullptr) read_plain_words();
    look_for_containers();
  }

  /// Whether `other` belongs to this module, and has weights or state that training or a save would miss.
  [[nodiscard]] TRAINKERN_DETAIL_COLD bool is_stray(const CensusRecord& other) const {
    if (other.module == nullptr) {
      const bool changes_in_training = other.last_change >= record_.training_since;
      return changes_in_training && is_plain(other.extent.begin) && !is_saved_generator(other.extent.begin);
    }
    if (other.standalone) return false;
    if (owns(other)) return has_state(module_of(other));
    return may_own(other) && has_unused_gradient(module_of(other));
  }

  static const Module& module_of(const CensusRecord& record) {
    return static_cast<const Module&>(*static_cast<const MemberOwner*>(record.module));
  }

 private:
  /// Notes whether a save writes anything, and whether it writes the generator that lies around `address`.
  struct Probe final : TensorSink {
    void add(OutgoingTensor&& /*tensor*/) override { has_tensor = true; }
    void add_view(const std::string&, const Shape&, const StridedRows<const void>&) override { has_tensor = true; }
    void add_copy(const std::string&, const Shape&, Dtype, const void*) override { has_tensor = true; }
    void note_generator(const SeedGenerator& generator) override {
      if (Extent::of(&generator).contains(address)) has_generator = true;
    }

    std::uintptr_t address = 0;
    bool has_tensor = false, has_generator = false;
  };

  /// Whether `other` belongs to this module, on evidence that is enough by itself.
  [[nodiscard]] bool owns(const CensusRecord& other) const {
    if (is_plain(other.extent.begin) || made_in_constructor(other)) return true;
    return may_have_made(other) && (points_to(other) || (has_vector_of_all_ && is_from_this_thread(other)));
  }

  /// The same on weaker evidence, which counts only if `other` also has a gradient.
  [[nodiscard]] bool may_own(const CensusRecord& other) const {
    if (other.is_model || !is_from_this_thread(other)) return false;
    return points_to(other) || (has_small_container_ && may_have_made(other));
  }

  /// A module that another thread made may be in use there, so it is not safe to read.
  static bool is_from_this_thread(const CensusRecord& other) { return other.thread == CensusEntry::this_thread(); }

  /// Whether the address lies in a generator that this module's save_state writes, or that a plain sub-module saves.
  [[nodiscard]] bool is_saved_generator(std::uintptr_t address) const {
    Probe probe;
    probe.address = address;
    const StateWriter writer(probe);
    ModuleState::save_own(module_, writer);
    for (const CensusRecord& other : census_) {
      if (other.module != nullptr && is_plain(other.extent.begin))
        ModuleState::save_rest(*Listing::of(module_of(other)), writer);
    }
    return probe.has_generator;
  }

  static bool has_state(const Module& module) {
    const auto listing = Listing::of(module);
    Probe probe;
    ModuleState::save_rest(*listing, StateWriter(probe));
    return probe.has_tensor || !listing->parameters.empty();
  }

  /// Whether `other` has a gradient that is not zero. A model that this module is a part of does not count.
  [[nodiscard]] bool has_unused_gradient(const Module& other) const {
    const auto listing = Listing::of(other);
    for (const auto& entry : listing->modules)
      if (entry.module.get() == &module_) return false;
    ElementPass pass(Context{});  // the other's own context may have ended
    for (const AnyGradient* gradient : listing->gradients) gradient->add_squared_norm(pass);
    return finish_squared_norm(pass) != 0;
  }

  [[nodiscard]] bool made_later(const CensusRecord& other) const {
    return other.module != nullptr && other.thread == record_.thread && other.made > record_.made;
  }

  [[nodiscard]] bool made_in_constructor(const CensusRecord& other) const {
    return made_later(other) && other.made <= record_.finished;
  }

  /// A module of the same class is taken for a second copy of the model, not for a part of it.
  [[nodiscard]] TRAINKERN_DETAIL_COLD bool may_have_made(const CensusRecord& other) const {
    const bool same_class = other.type != nullptr && record_.type != nullptr && *other.type == *record_.type;
    return made_later(other) && !other.is_model && !other.standalone && !other.on_stack && !same_class;
  }

  /// Whether the address lies in this module, and in none of the parts that the library has put there.
  [[nodiscard]] TRAINKERN_DETAIL_COLD bool is_plain(std::uintptr_t address) const {
    if (!record_.extent.contains(address) || record_.layer.contains(address)) return false;
    if (Extent::of<MemberOwner>(&module_).contains(address)) return false;
    for (const Member* member = module_.first_member_; member != nullptr; member = member->next_) {
      if (Extent::of(member, member->bytes()).contains(address)) return false;
    }
    return true;
  }

  [[nodiscard]] TRAINKERN_DETAIL_COLD bool points_to(const CensusRecord& other) const {
    for (Index i = 0; i < words_.size(); ++i)
      if (words_[i] == other.extent.begin || words_[i] == reinterpret_cast<std::uintptr_t>(other.module)) return true;
    return false;
  }

  /// Copies the module's bytes to words_, except those of the library's own parts.
  void read_plain_words() {
    constexpr std::size_t word = sizeof(std::uintptr_t);
    const void* const object = dynamic_cast<const void*>(&module_);
    const std::byte* const bytes =
        static_cast<const std::byte*>(object) + (record_.extent.begin - reinterpret_cast<std::uintptr_t>(object));
    words_ = Buffer<std::uintptr_t>(static_cast<Index>(record_.extent.size / word));
    for (std::size_t i = 0; i < record_.extent.size / word; ++i) {
      if (is_plain(record_.extent.begin + i * word)) std::memcpy(words_.data() + i, bytes + i * word, word);
    }
  }

  /// Looks for two words that could be a standard container: a pointer, then the end or the count of its elements.
  void look_for_containers() {
    std::size_t modules = 0;
    for (const CensusRecord& other : census_) modules += may_have_made(other) ? 1U : 0U;
    constexpr std::uintptr_t lowest_address = 1 << 16;
    constexpr std::size_t unique = sizeof(std::unique_ptr<Module>), shared = sizeof(std::shared_ptr<Module>);
    constexpr std::size_t largest_element = sizeof(std::string) + shared;  // a name and a pointer
    for (Index i = 1; i < words_.size(); ++i) {
      const std::uintptr_t pointer = words_[i - 1], next = words_[i], bytes = next - pointer;
      if (pointer < lowest_address || pointer % alignof(void*) != 0 || next == 0 || bytes == 0) continue;
      if (bytes <= modules * largest_element || next <= modules) has_small_container_ = true;
      // Only at the first search, so that a chance match cannot make a later save fail.
      if (!census_of(module_).searched && (bytes == modules * unique || bytes == modules * shared))
        has_vector_of_all_ = true;
    }
  }

  const Module& module_;
  std::span<const CensusRecord> census_;
  CensusRecord record_;
  Buffer<std::uintptr_t> words_;      // of the module, with zeros for all but its plain members
  bool has_small_container_ = false;  // with no more elements than there are modules that it may have made
  bool has_vector_of_all_ = false;    // of exactly so many pointers
};

/// `path` is that of the module that has the stray.
[[noreturn]] TRAINKERN_DETAIL_COLD inline void refuse_stray(const FunctionName& function, const std::string& path,
                                                            const CensusRecord& stray) {
  std::string owner = "the model";
  if (!path.empty()) owner.assign("the module \"").append(path).append("\"");
  if (stray.module == nullptr) throw_error(function, {owner, " has ", stray.complaint});
  const Module& module = StraySearch::module_of(stray);
  const std::string type = type_name(typeid(module));
  throw_error(
      function,
      {owner, " has a ", type,
       " as a plain member or behind a pointer, where it is neither trained nor saved: hold it in a Tracked<", type,
       ">, or several in a TrackedVector or TrackedMap. If it is a model of its own, call its set_standalone()"});
}

/// Throws Error if any module of the model has a stray with weights or saved state.
template <class = void>  // so that trainkern::precompiled can hold it
TRAINKERN_DETAIL_NOINLINE void refuse_strays(const FunctionName& function, const Module& model) {
  Buffer<CensusRecord> records;
  CensusEntry::for_each([&](const CensusRecord& record) {
    if (record.module == static_cast<const MemberOwner*>(&model)) return;
    records.resize(records.size() + 1);
    records[records.size() - 1] = record;
  });
  const std::span census(records.data(), records.data() + records.size());
  const Moment training_since = census_of(model).record().training_since;
  const auto listing = Listing::of(model);
  for (const auto& [path, module] : listing->modules) {
    const StraySearch search(*module, training_since, census);
    for (const CensusRecord& other : census)
      if (search.is_stray(other)) refuse_stray(function, path, other);
    census_of(*module).searched = true;
    census_of(*module).note_training();
  }
}

TRAINKERN_DETAIL_PRECOMPILED(void refuse_strays<void>(const FunctionName&, const Module&));

}  // namespace trainkern::detail
