#pragma once

#include <utility>

#include "trainkern/core/check.hpp"
#include "trainkern/nn/cpu/dot_interaction.hpp"

namespace trainkern {

/// The number of columns in dot_interaction's result: one for each pair of vectors.
constexpr Index interaction_count(Index vectors) { return vectors * (vectors - 1) / 2; }

namespace detail {

/// `pairs` is out or d_out.
template <class T>
InteractionShape checked_interaction(const Check& check, MatrixView<const T> features, Index width,
                                     std::string_view name, MatrixView<const T> pairs) {
  static_assert(FullPrecision<T>, "dot_interaction takes float or double");
  check.given("features", features);
  check.given(name, pairs);
  check.that(width >= 1, "width is ", width, ", but must be at least 1");
  check.that(features.cols() % width == 0, "features has ", features.cols(),
             " columns, but a row must hold whole vectors of width ", width);
  const Index vectors = features.cols() / width;
  const Index count = checked_product(check.function, vectors, std::max<Index>(vectors - 1, 0)) / 2;
  check.that(pairs.rows() == features.rows() && pairs.cols() == count, name, " is ", pairs.rows(), " x ", pairs.cols(),
             ", but must be ", features.rows(), " x ", count, ", with a column for each pair of ", vectors, " vectors");
  return {.vectors = vectors, .width = width};
}

template <class T>
void run_dot_interaction(MatrixView<const T> features, Index width, MatrixView<T> out, const Context& context) {
  const Check check{"dot_interaction"};
  check_context(check.function, context);
  const InteractionShape shape = checked_interaction<T>(check, features, width, "out", out);
  check.apart({{"out", out}}, {{"features", features}});
  interaction_pass(shape, features, out, context);
}

template <class T>
void run_dot_interaction_backward(MatrixView<const T> features, Index width, MatrixView<const T> d_out,
                                  MatrixView<T> d_features, const Context& context) {
  const Check check{"dot_interaction_backward"};
  check_context(check.function, context);
  const InteractionShape shape = checked_interaction(check, features, width, "d_out", d_out);
  check.required("d_features", d_features, features.rows(), features.cols());
  check.apart({{"d_features", d_features}}, {{"features", features}, {"d_out", d_out}});
  interaction_backward_pass(shape, features, d_out, d_features, context);
}

TRAINKERN_DETAIL_PRECOMPILED(void run_dot_interaction(MatrixView<const float>, Index, MatrixView<float>,
                                                      const Context&));
TRAINKERN_DETAIL_PRECOMPILED(void run_dot_interaction_backward(MatrixView<const float>, Index, MatrixView<const float>,
                                                               MatrixView<float>, const Context&));

}  // namespace detail

/// The dot product of each pair of a sample's vectors, as in DLRM. Both matrices are float, or both double.
///
/// A row of features holds n vectors of `width`, side by side. out is rows x n (n - 1) / 2, and has the pairs below the
/// diagonal, row by row: (1, 0), (2, 0), (2, 1), (3, 0), and so on. Scratch for large samples comes from the context's
/// workspace, or is allocated if there is none. Throws Error on a shape mismatch or an overlap, before anything is
/// written.
template <class Features, class Out>
void dot_interaction(const Features& features, Index width, Out&& out, const Context& context = {}) {
  using namespace detail;
  static_assert(std::is_same_v<ScalarOf<Features>, ScalarOf<Out>>, "features and out must have one scalar type");
  run_dot_interaction(read_matrix(features), width, write_matrix(std::forward<Out>(out)), context);
}

/// The gradient of dot_interaction's features. d_out has the shape of out.
///
/// d_features has the shape of features, is overwritten, and overlaps no other argument. Throws Error as the forward
/// does.
template <class Features, class DOut, class DFeatures>
void dot_interaction_backward(const Features& features, Index width, const DOut& d_out, DFeatures&& d_features,
                              const Context& context = {}) {
  using namespace detail;
  using T = ScalarOf<Features>;
  static_assert(std::is_same_v<ScalarOf<DOut>, T> && std::is_same_v<ScalarOf<DFeatures>, T>,
                "features, d_out and d_features must have one scalar type");
  run_dot_interaction_backward(read_matrix(features), width, read_matrix(d_out),
                               write_matrix(std::forward<DFeatures>(d_features)), context);
}

}  // namespace trainkern
