#pragma once

// The check that a step's gradient is finite: a MergedGradient or a DenseGradient.

#include <string>

#include "trainkern/rules/finite.hpp"
#include "trainkern/simd/cuda/fragment.hpp"

namespace trainkern::detail::gpu {

template <class Gradient>
struct GradientIsFinite {
  Gradient gradient;
  const double* limit;

  __device__ void operator()(Verdict verdict, Place at) const {
    if (!gradient.has_row(at.row)) return;
    const Fragment g = gradient(at);
    const auto largest = static_cast<float>(*limit);
    for_each_element([&](int i) {
      const bool passes = i >= at.count || magnitude<float>(g[i]) <= largest;
      if (!passes) verdict.fail_at(at.row * gradient.cols() + at.col + i);
    });
  }

  [[nodiscard]] __device__ Finding finding_at(Index position) const {
    const Place at{.row = position / gradient.cols(), .col = position % gradient.cols(), .count = 1};
    Finding finding = gradient.finding_in(at.row);
    finding.real = gradient(at)[0];
    return finding;
  }
};

inline void refuse_gradient(const Check& check, const Finding& bad) {
  const std::string table = bad.table < 0 ? "" : "table " + std::to_string(bad.table);
  FiniteCheck{.function = check.function, .path = table}.refuse(bad.real, " in row " + std::to_string(bad.integer));
}

template <class Gradient>
void check_finite_on_device(Call& call, const Gradient& gradient, const double* limit) {
  const GradientIsFinite<Gradient> test{.gradient = gradient, .limit = limit};
  for_fragments(call, gradient.rows(), gradient.cols(), call.checking(test, refuse_gradient));
}

}  // namespace trainkern::detail::gpu
