#pragma once

#include "trainkern/nn/cpu/head.hpp"

namespace trainkern {
namespace detail {

template <class T>
double run_linear_cross_entropy(const Check& check, const LinearCrossEntropy<T>& arguments,
                                const CrossEntropyOptions& options, const Context& context) {
  static_assert(FullPrecision<T>, "linear_cross_entropy takes float or double");
  check_context(check.function, context);
  const Index counted = check_linear_arguments(check, arguments, options);
  Workspace own;
  return HeadPass<T>(arguments, options, counted, workspace_or(context, own), context).run();
}

TRAINKERN_DETAIL_PRECOMPILED(double run_linear_cross_entropy(const Check&, const LinearCrossEntropy<float>&,
                                                             const CrossEntropyOptions&, const Context&));

}  // namespace detail

/// softmax_cross_entropy of x * kernel + bias, or of x * transpose(table) + bias, and the gradients that are given.
///
/// It holds the logits of a few rows at a time, and does no work for a row that is ignored. Scratch comes from the
/// context's workspace, or is allocated if there is none. Throws Error on a shape mismatch, an overlap, a target or
/// sampled class out of range, samples without offsets or a bad option, before anything is written.
template <class T = float>
double linear_cross_entropy(const LinearCrossEntropy<T>& arguments, const CrossEntropyOptions& options = {},
                            const Context& context = {}) {
  return detail::run_linear_cross_entropy({"linear_cross_entropy"}, arguments, options, context);
}

}  // namespace trainkern
