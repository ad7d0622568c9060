#pragma once

#include <cstddef>
#include <limits>

#include "trainkern/core/buffer.hpp"
#include "trainkern/core/lifetime.hpp"

namespace trainkern {
namespace detail {
class Arena;
class KeptContext;
}  // namespace detail

/// Scratch memory for one call at a time. It grows to the largest need that it meets and never shrinks.
class Workspace {
 public:
  /// The memory held.
  [[nodiscard]] Index bytes() const { return memory_.bytes(); }

 private:
  friend class detail::Arena;
  friend class detail::KeptContext;
  detail::Buffer<std::byte> memory_;
  detail::Lifetime lifetime_;
};

namespace detail {

/// Cuts a workspace into arrays.
class Arena {
 public:
  /// Calls layout(arena) twice: first to add up what it takes, then, with room made, to hand out the memory.
  template <class Layout>
  static void allocate(Workspace& workspace, Layout&& layout) {
    const auto make_room = [&](Index bytes) {
      workspace.memory_.resize_for_overwrite(bytes);
      return workspace.memory_.data();
    };
    allocate_from(make_room, layout);
  }

  /// The same in the memory that make_room(bytes) returns.
  template <class MakeRoom, class Layout>
  static void allocate_from(const MakeRoom& make_room, Layout&& layout) {
    Arena arena;
    layout(arena);
    arena.base_ = make_room(arena.used_);
    arena.used_ = 0;
    layout(arena);
  }

  /// Uninitialised elements that start a cache line. Null while measuring.
  template <class T>
  T* take(Index count) {
    return static_cast<T*>(take_bytes(count, size_of<T>));
  }

 private:
  TRAINKERN_DETAIL_NOINLINE void* take_bytes(Index count, Index element_bytes) {
    const Index bytes = checked_product("Workspace", count, element_bytes);
    if (bytes > std::numeric_limits<Index>::max() - cache_line - used_) fail("Workspace", "the size overflows");
    void* const array = base_ == nullptr ? nullptr : base_ + used_;
    used_ += round_up(bytes, cache_line);
    return array;
  }

  std::byte* base_ = nullptr;
  Index used_ = 0;
};

}  // namespace detail
}  // namespace trainkern
