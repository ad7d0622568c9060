#pragma once

// The census: a list of the live objects that may have state to save, and that no model tracks.
//
// C++ gives a class no way to list its members. So module/strays.hpp searches this list for untracked objects that
// belong to a model, and would be neither trained nor saved. The list serves that error alone: no result depends on it.

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <typeinfo>

#include "trainkern/core/compiler.hpp"

namespace trainkern::detail {

/// The bytes of an object.
struct Extent {
  template <class T>
  static Extent of(const T* object, std::size_t size = sizeof(T)) {
    return Extent{.begin = reinterpret_cast<std::uintptr_t>(object), .size = size};
  }

  [[nodiscard]] bool contains(std::uintptr_t address) const { return address - begin < size; }

  std::uintptr_t begin = 0;
  std::size_t size = 0;
};

/// A time on the census's logical clock, which ticks when an object is listed and when a module starts to train.
using Moment = std::uint64_t;
inline constexpr Moment never = UINT64_MAX;

/// What the census knows of an object.
struct CensusRecord {
  const void* module = nullptr;  ///< A MemberOwner, or null for other state, which has a `complaint` instead.
  const char* complaint = nullptr;
  Extent extent = {};  ///< Of the largest class that it has been seen as, which is `type`.
  const std::type_info* type = nullptr;
  Extent layer = {};  ///< The part that is one of the library's layers, and so has no untracked member.

  Moment made = 0;
  Moment finished = 0;            ///< The end of its construction, if a holder constructed it.
  Moment training_since = never;  ///< Of a module.
  Moment last_change = never;     ///< Of other state. `never` is later than any start of training.
  const void* thread = nullptr;   ///< That constructed it.
  bool on_stack = false, standalone = false;
  bool is_model = false;  ///< It has been walked, saved, loaded or optimized as a model of its own.
};

/// A member that keeps its object on the list, until leave() or its destruction.
class CensusEntry {
 public:
  /// For state that is no Module. `complaint` follows "the model has ", and gives the remedy.
  explicit CensusEntry(const char* complaint)
      : CensusEntry(CensusRecord{.complaint = complaint, .extent = Extent::of(this)}) {}

  TRAINKERN_DETAIL_NOINLINE explicit CensusEntry(const CensusRecord& record) : record_(record) {
    const std::scoped_lock guard(list().mutex);
    record_.made = ++now;
    record_.thread = this_thread();
    // An object that lies this close to a local variable is taken to be on the stack.
    constexpr std::uintptr_t most_stack_distance = 1 << 18;
    const std::uintptr_t frame = Extent::of(&guard).begin, address = record_.extent.begin;
    record_.on_stack = std::max(frame, address) - std::min(frame, address) < most_stack_distance;
    link_to_this_ = &list().first;
    next_ = list().first;
    if (next_ != nullptr) next_->link_to_this_ = &next_;
    list().first = this;
  }

  ~CensusEntry() { leave(); }

  [[nodiscard]] bool listed() const { return listed_; }

  /// Takes the object off the list, for example once a model tracks it.
  TRAINKERN_DETAIL_NOINLINE void leave() const {
    if (!listed_) return;
    const std::scoped_lock guard(list().mutex);
    if (!listed_.exchange(false)) return;
    *link_to_this_ = next_;
    if (next_ != nullptr) next_->link_to_this_ = link_to_this_;
  }

  void note_standalone() const {
    const std::scoped_lock guard(list().mutex);
    record_.standalone = true;
  }

  /// Notes that the modules which this thread has made since this one are the work of its constructor.
  void note_end_of_construction() const {
    const std::scoped_lock guard(list().mutex);
    record_.finished = now;
  }

  TRAINKERN_DETAIL_NOINLINE void note_class(const std::type_info& type, Extent extent, bool is_layer) const {
    const std::scoped_lock guard(list().mutex);
    if (record_.type != nullptr && extent.size <= record_.extent.size) return;
    if (is_layer && record_.type == nullptr) record_.layer = extent;
    record_.extent = extent;
    record_.type = &type;
  }

  /// These run at every walk of a model, or for every random key, so they take no lock.
  void note_use_as_model() const {
    if (!is_model_) is_model_ = true;
  }
  void note_training() const {
    if (training_since_ == never) training_since_ = ++now;
  }
  void note_change() const { last_change_.store(now, std::memory_order_relaxed); }
  void note_change_in_training() const { last_change_.store(never, std::memory_order_relaxed); }

  [[nodiscard]] TRAINKERN_DETAIL_COLD CensusRecord record() const {
    const std::scoped_lock guard(list().mutex);
    return current_record();
  }

  mutable std::atomic<bool> searched = false;  ///< The module has been searched for strays, and had none.

  /// Calls visit(record) for all on the list.
  template <class Visit>
  static void for_each(const Visit& visit) {
    const std::scoped_lock guard(list().mutex);
    for (const CensusEntry* entry = list().first; entry != nullptr; entry = entry->next_)
      visit(entry->current_record());
  }

  /// An address that identifies the calling thread.
  static const void* this_thread() {
    thread_local char mark = 0;
    return &mark;
  }

 private:
  struct List {
    std::mutex mutex;
    const CensusEntry* first = nullptr;
  };

  /// It is never destroyed, since a static model may outlive any other static.
  TRAINKERN_DETAIL_NOINLINE static List& list() {
    static List& only = *new List;
    return only;
  }

  const CensusRecord& current_record() const {
    record_.is_model = is_model_;
    record_.training_since = training_since_;
    record_.last_change = last_change_;
    return record_;
  }

  static inline std::atomic<Moment> now = 0;
  mutable CensusRecord record_;
  mutable const CensusEntry *next_ = nullptr, **link_to_this_ = nullptr;
  mutable std::atomic<bool> listed_ = true, is_model_ = false;
  mutable std::atomic<Moment> training_since_ = never, last_change_ = never;
};

}  // namespace trainkern::detail
