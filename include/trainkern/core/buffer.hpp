#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <new>
#include <type_traits>
#include <utility>

#include "trainkern/core/types.hpp"

#if defined(__linux__)
#include <sys/mman.h>
#endif

namespace trainkern::detail {

inline constexpr Index cache_line = 64;

/// Asks for huge pages where whole ones fit, which spares large arrays most of their TLB misses.
inline void advise_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] std::size_t bytes) {
#if defined(MADV_HUGEPAGE)
  constexpr std::size_t page = std::size_t{2} << 20;
  const std::size_t lead = (page - reinterpret_cast<std::uintptr_t>(data) % page) % page;
  if (bytes >= lead + page) madvise(static_cast<char*>(data) + lead, (bytes - lead) / page * page, MADV_HUGEPAGE);
#endif
}

TRAINKERN_DETAIL_NOINLINE inline void* allocate_aligned(Index count, Index element_bytes) {
  if (count < 0) fail("trainkern", "cannot allocate ", count, " elements");
  if (count == 0) return nullptr;
  const auto bytes = static_cast<std::size_t>(checked_product("trainkern", count, element_bytes));
  void* data = ::operator new (bytes, std::align_val_t{cache_line}, std::nothrow);
  if (data == nullptr) fail("trainkern", "cannot allocate ", bytes, " bytes");
  advise_huge_pages(data, bytes);
  return data;
}

/// An array of plain values, aligned to a cache line.
///
/// Library objects use it in place of Eigen's storage, whose alignment and allocator change with -march. A
/// size that overflows or cannot be allocated throws Error and leaves the buffer as it was.
template <class T>
class Buffer {
  static_assert(std::is_trivially_destructible_v<T>);

 public:
  Buffer() = default;

  /// `size` zeros.
  explicit Buffer(Index size) {
    resize_for_overwrite(size);
    zero();
  }

  Buffer(const Buffer& other) { *this = other; }
  Buffer(Buffer&& other) noexcept { swap(other); }
  ~Buffer() { ::operator delete (data_, std::align_val_t{cache_line}); }

  /// Reuses the memory where it is large enough.
  Buffer& operator=(const Buffer& other) {
    if (this == &other) return *this;
    resize_for_overwrite(other.size_);
    if (size_ > 0) std::memcpy(static_cast<void*>(data_), other.data_, bytes_of(size_));
    return *this;
  }

  Buffer& operator=(Buffer&& other) noexcept {
    Buffer(std::move(other)).swap(*this);
    return *this;
  }

  /// Allocates only to grow past the capacity, and then does not keep the elements.
  void resize_for_overwrite(Index size) {
    if (size > capacity_ || size < 0) reallocate(size, /*kept=*/0);
    size_ = size;
  }

  /// Keeps the elements. It grows to twice the request, for sizes that vary a little from batch to batch.
  void reserve(Index capacity) {
    if (capacity > capacity_) reallocate(checked_product("trainkern", capacity, 2), size_);
  }

  /// Keeps the elements, and makes sure that resize_for_overwrite(capacity) cannot fail.
  void reserve_exactly(Index capacity) {
    if (capacity > capacity_) reallocate(capacity, size_);
  }

  /// As reserve. New elements are not initialised.
  void resize(Index size) {
    reserve(size);
    size_ = size;
  }

  void zero() {
    if (size_ > 0) std::memset(static_cast<void*>(data_), 0, bytes_of(size_));
  }

  void swap(Buffer& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(capacity_, other.capacity_);
  }

  [[nodiscard]] T* data() { return data_; }
  [[nodiscard]] const T* data() const { return data_; }
  [[nodiscard]] Index size() const { return size_; }
  [[nodiscard]] Index bytes() const { return capacity_ * size_of<T>; }
  T& operator[](Index i) { return data_[i]; }
  const T& operator[](Index i) const { return data_[i]; }

 private:
  static std::size_t bytes_of(Index count) { return static_cast<std::size_t>(count) * sizeof(T); }

  TRAINKERN_DETAIL_NOINLINE void reallocate(Index capacity, Index kept) {
    T* const larger = static_cast<T*>(allocate_aligned(capacity, size_of<T>));
    if (kept > 0) std::memcpy(static_cast<void*>(larger), data_, bytes_of(kept));
    ::operator delete (data_, std::align_val_t{cache_line});
    data_ = larger;
    capacity_ = capacity;
  }

  T* data_ = nullptr;
  Index size_ = 0, capacity_ = 0;
};

}  // namespace trainkern::detail
