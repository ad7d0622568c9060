#include <limits>

#include "plain.hpp"
#include "stored_case.hpp"
#include "support/allocations.hpp"
#include "support/contexts.hpp"
#include "support/errors.hpp"
#include "support/padded.hpp"

namespace trainkern::test {
namespace {

ISA_SUITE(DotInteraction);

template <class T>
void expect_torch_interactions(const Context& context) {
  for (const Index width : {16, 3}) {
    const auto stored = dense_case<T>("dot_" + std::to_string(width));
    Matrix<T> out = stored.zeros_like("out"), d_features = stored.zeros_like("features");
    dot_interaction(stored["features"], width, out, context);
    dot_interaction_backward(stored["features"], width, stored["d_out"], d_features, context);
    stored.expect("out", out);
    stored.expect("d_features", d_features);
  }
}

TEST_P(DotInteraction, MatchesPyTorch) {
  expect_torch_interactions<float>(context());
  expect_torch_interactions<double>(context());
}

template <class T>
void expect_plain_interaction(Random& random, Index rows, Index count, Index width, const Context& context) {
  const Index cols = count * width, pairs = interaction_count(count);
  Padded<T> features(random.matrix<T>(rows, cols)), d_out(random.matrix<T>(rows, pairs));
  Padded<T> out(rows, pairs), d_features(rows, cols);
  dot_interaction(features.view(), width, out.view(), context);
  dot_interaction_backward(features.view(), width, d_out.view(), d_features.view(), context);

  const Matrix<double> x = converted<double>(features.view()), d = converted<double>(d_out.view());
  Matrix<double> dots = Matrix<double>::Zero(rows, pairs), d_x = Matrix<double>::Zero(rows, cols);
  for (Index r = 0; r < rows; ++r) {
    const double *const vectors = x.data() + r * cols, *const d_dots = d.data() + r * pairs;
    double *const its_dots = dots.data() + r * pairs, *const d_vectors = d_x.data() + r * cols;
    for (Index i = 0, pair = 0; i < count; ++i) {
      for (Index j = 0; j < i; ++j, ++pair) {
        for (Index k = 0; k < width; ++k) {
          its_dots[pair] += vectors[i * width + k] * vectors[j * width + k];
          d_vectors[i * width + k] += d_dots[pair] * vectors[j * width + k];
          d_vectors[j * width + k] += d_dots[pair] * vectors[i * width + k];
        }
      }
    }
  }
  const double tolerance = 16 * std::numeric_limits<T>::epsilon();
  EXPECT_TRUE(close_at_scale(out.values(), dots, tolerance, 1)) << count << " of width " << width;
  EXPECT_TRUE(close(d_features.values(), d_x, tolerance)) << count << " of width " << width;
}

TEST_P(DotInteraction, MatchesThePlainTwinAtAnyWidthAndCount) {
  Random random(1);
  for (Index trial = 0; trial < 70; ++trial) {
    const Index rows = random.pick<Index>({0, 1, 7, 16, 19}), count = trial % 30, width = random.between(1, 50);
    expect_plain_interaction<float>(random, rows, count, width, context());
    if (trial % 3 == 0) expect_plain_interaction<double>(random, rows, count + 1, width, context());
  }
  expect_plain_interaction<float>(random, 9, 131, 1, context());
  expect_plain_interaction<float>(random, 9, 30, 150, context());
}

TEST_P(DotInteraction, AnInfiniteFeatureReachesOnlyItsOwnPairs) {
  Matrix<float> features = Matrix<float>::Ones(2, 3 * 9), out(2, 3), d_features(2, 3 * 9);
  features(0, 0) = std::numeric_limits<float>::infinity();
  dot_interaction(features, 9, out, context());
  dot_interaction_backward(features, 9, Matrix<float>(Matrix<float>::Ones(2, 3)), d_features, context());
  EXPECT_EQ(out, (Matrix<float>{{features(0, 0), features(0, 0), 9}, {9, 9, 9}}));
  EXPECT_EQ(d_features(0, 0), 2);
}

TEST_P(DotInteraction, BitsAreTheSameOnAnyNumberOfThreadsAndWarmCallsDoNotAllocate) {
  for (const Index width : {16, 170}) {
    const Matrix<float> features = Random(2).matrix(131, 27 * width);
    Matrix<float> both(131, 351 + 27 * width);
    Workspace workspace;
    const auto run = [&](Executor* executor) {
      const Context shared = context(executor, width > 16 ? &workspace : nullptr);
      dot_interaction(features, width, both.leftCols(351), shared);
      dot_interaction_backward(features, width, both.leftCols(351), both.rightCols(27 * width), shared);
    };
    EXPECT_EQ(allocations_when_warm([&] { run(nullptr); }), 0);
    const Matrix<float> serial = both;
    for_several_thread_counts([&](Executor* executor) {
      both.setZero();
      run(executor);
      EXPECT_TRUE(same_bits(both, serial));
    });
  }
}

TEST(DotInteractionChecks, RefuseBadArguments) {
  Matrix<float> features = Matrix<float>::Zero(2, 12), out(2, 3);
  EXPECT_REFUSED("width is 0, but must be at least 1", dot_interaction(features, 0, out));
  EXPECT_REFUSED("whole vectors of width 5", dot_interaction(features, 5, out));
  EXPECT_REFUSED("out is 2 x 3, but must be 2 x 6", dot_interaction(features, 3, out));
  EXPECT_REFUSED("out overlaps features", dot_interaction(features, 4, features.leftCols(3)));
  EXPECT_REFUSED("d_features is 2 x 3", dot_interaction_backward(features, 4, out, out));
  EXPECT_REFUSED("d_features overlaps features", dot_interaction_backward(features, 4, out, features));
}

}  // namespace
}  // namespace trainkern::test
