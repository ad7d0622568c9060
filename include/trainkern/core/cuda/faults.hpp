#pragma once

// How a check that runs on the device stops its call, and later becomes an Error on the host.

#include <cuda_runtime.h>

#include <cstdint>

#include "trainkern/core/check.hpp"

namespace trainkern::detail::gpu {

/// A bad element, and what it was held against.
struct Finding {
  Index position = 0;
  std::int64_t integer = 0;
  double real = 0;
  Index limit = 0;
  std::int64_t exempt = 0;
};

/// Throws the Error for a finding.
using Raise = void (*)(const Check&, const Finding&);

/// Both fields point into the host's constants. The device only stores them.
struct Complaint {
  Check check;
  Raise raise = nullptr;
};

/// In device memory, where it starts as zeros.
struct FaultState {
  unsigned long long earliest;  // the complement of the first bad position of the check that is running, or 0
  int stopped;                  // the latest check has failed
  Complaint complaint;          // of the first check that has failed since the host last looked
  Finding finding;
};

/// What the threads of a check report to.
struct Verdict {
  FaultState* state;

  __device__ void fail_at(Index position) const {
    atomicMax(&state->earliest, ~static_cast<unsigned long long>(position));
  }
};

/// Runs once after a check. describe.finding_at(position) gives the Finding.
template <class Describe>
struct ConcludeCheck {
  FaultState* state;
  Complaint complaint;
  Describe describe;

  __device__ void operator()() const {
    const unsigned long long earliest = state->earliest;
    state->earliest = 0;
    state->stopped = earliest != 0 ? 1 : 0;
    if (earliest == 0 || state->complaint.raise != nullptr) return;
    state->complaint = complaint;
    state->finding = describe.finding_at(static_cast<Index>(~earliest));
  }
};

template <class Test>
struct CheckElement {
  Verdict verdict;
  Test test;

  __device__ void operator()(Index i) const {
    if (!test.passes(i)) verdict.fail_at(i);
  }
};

/// A Test that each of some integers lies in [0, limit), or is `exempt`.
template <class Integers>
struct IntegersBelow {
  Integers values;
  Index limit;
  std::int64_t exempt;

  [[nodiscard]] __device__ bool passes(Index i) const {
    return values[i] == exempt || (values[i] >= 0 && values[i] < limit);
  }
  [[nodiscard]] __device__ Finding finding_at(Index i) const {
    return {.position = i, .integer = values[i], .limit = limit, .exempt = exempt};
  }
};

}  // namespace trainkern::detail::gpu
