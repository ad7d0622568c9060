#pragma once

#include <cstdint>

namespace trainkern::test {

/// Calls of operator new so far, on all threads, and the bytes that they asked for.
std::int64_t allocation_count();
std::int64_t allocated_bytes();

/// While it lives, the allocation with this number, counted from 0, fails.
class FailingAllocation {
 public:
  explicit FailingAllocation(std::int64_t number, bool all_later_too = false);
  ~FailingAllocation();
  FailingAllocation(const FailingAllocation&) = delete;
  FailingAllocation& operator=(const FailingAllocation&) = delete;

  [[nodiscard]] bool struck() const { return allocation_count() > first_; }

 private:
  std::int64_t first_;
};

/// The allocations of a third call of `step`, after two that warm it up.
template <class Step>
std::int64_t allocations_when_warm(Step step) {
  step();
  step();
  const std::int64_t before = allocation_count();
  step();
  return allocation_count() - before;
}

}  // namespace trainkern::test
