// Replaces operator new, to count its calls and to make them fail.

#include "support/allocations.hpp"

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdlib>
#include <new>

namespace {

std::atomic<std::int64_t> calls = 0, bytes = 0;
std::atomic<std::int64_t> first_failing = INT64_MAX, last_failing = INT64_MAX;

#if defined(_WIN32)
void* aligned_memory(std::size_t size, std::size_t boundary) { return _aligned_malloc(size, boundary); }
void release(void* data) { _aligned_free(data); }
#else
void* aligned_memory(std::size_t size, std::size_t boundary) {
  void* data = nullptr;
  return posix_memalign(&data, boundary, size) == 0 ? data : nullptr;
}
void release(void* data) { std::free(data); }
#endif

void* allocate(std::size_t size, std::align_val_t alignment = std::align_val_t{alignof(std::max_align_t)}) {
  const std::int64_t call = calls.fetch_add(1, std::memory_order_relaxed);
  if (call >= first_failing && call <= last_failing) return nullptr;
  bytes.fetch_add(static_cast<std::int64_t>(size), std::memory_order_relaxed);
  // Sanitizers stop the program on a request this large, where a plain build reports failure.
  if (size >= std::size_t{1} << 39) return nullptr;
  const std::size_t boundary = std::max(static_cast<std::size_t>(alignment), sizeof(void*));
  return aligned_memory(std::max<std::size_t>(size, 1), boundary);
}

void* or_throw(void* data) {
  if (data == nullptr) throw std::bad_alloc();
  return data;
}

}  // namespace

std::int64_t trainkern::test::allocation_count() { return calls.load(); }
std::int64_t trainkern::test::allocated_bytes() { return bytes.load(); }

trainkern::test::FailingAllocation::FailingAllocation(std::int64_t number, bool all_later_too)
    : first_(calls + number) {
  last_failing = all_later_too ? INT64_MAX : first_;
  first_failing = first_;
}
trainkern::test::FailingAllocation::~FailingAllocation() { first_failing = INT64_MAX; }

void* operator new(std::size_t size) { return or_throw(allocate(size)); }
void* operator new(std::size_t size, std::align_val_t alignment) { return or_throw(allocate(size, alignment)); }
void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept { return allocate(size); }
void* operator new(std::size_t size, std::align_val_t alignment, const std::nothrow_t& /*tag*/) noexcept {
  return allocate(size, alignment);
}
void operator delete(void* data) noexcept { release(data); }
void operator delete(void* data, std::size_t /*size*/) noexcept { release(data); }
void operator delete(void* data, std::align_val_t /*alignment*/) noexcept { release(data); }
void operator delete(void* data, std::size_t /*size*/, std::align_val_t /*alignment*/) noexcept { release(data); }
