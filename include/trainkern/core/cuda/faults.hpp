#pragma once

// How a check that runs on the device stops its call, and later becomes an Error on the host.

#include <cuda_runtime.h>

#include <cstdint>

#include "trainkern/core/check.hpp"

namespace trainkern::detail::gpu {

/// A bad element, and the limits that it was checked against.
struct Finding {
  Index position = 0;
  std::int64_t integer = 0;
  double real = 0;
  Index limit = 0;
  std::int64_t exempt = 0;
  int rule = 0;  // the one that is broken, where a check has several
  // In a call on many tables:
  Index table = -1, position_in_table = 0;
};

/// Throws the Error for a finding.
using Raise = void (*)(const Check&, const Finding&);

/// What the host needs to throw for a failed check. Both fields point into the host's constants.
/// The device only stores them.
struct Complaint {
  Check check;
  Raise raise = nullptr;
};

/// In device memory, where it starts as zeros.
struct FaultState {
  unsigned long long earliest;  // the complement of the first bad position of the check that is running, or 0
  unsigned ended_blocks;        // of the check that is running
  int stopped;                  // the latest check has failed
  Complaint complaint;          // of the first check that has failed since the host last looked
  Finding finding;
};

/// What the threads of a check report to.
struct Verdict {
  FaultState* state;

  __device__ void fail_at(Index position) const {
    atomicMax(&state->earliest, ~static_cast<unsigned long long>(position));
    __threadfence();  // before this block counts as ended
  }
};

/// The kernel of a check. The block that ends last concludes it, which saves a launch.
///
/// test(verdict, ...) takes what any kernel takes, and test.finding_at(position) gives the Finding.
template <class Test>
struct Checking {
  Test test;
  FaultState* state;
  Complaint complaint;

  template <class... Work>
  __device__ void operator()(const Work&... work) const {
    test(Verdict{state}, work...);
  }

  __device__ void end_block() const {
    __syncthreads();
    if (threadIdx.x != 0) return;
    const bool is_last = atomicAdd(&state->ended_blocks, 1U) + 1 == gridDim.x * gridDim.y;
    if (!is_last) return;
    __threadfence();
    state->ended_blocks = 0;
    const unsigned long long earliest = atomicExch(&state->earliest, 0ULL);
    state->stopped = earliest != 0 ? 1 : 0;
    if (earliest == 0 || state->complaint.raise != nullptr) return;
    state->complaint = complaint;
    state->finding = test.finding_at(static_cast<Index>(~earliest));
  }
};

/// A Test from a Rule, which has passes(position) and finding_at(position).
template <class Rule>
struct EachPasses : Rule {
  __device__ void operator()(Verdict verdict, Index position) const {
    if (!this->passes(position)) verdict.fail_at(position);
  }
};

/// The Rule that each of some integers lies in [0, limit), or is `exempt`.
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
