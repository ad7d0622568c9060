// Dropout on the device, against the host's and the reference cases.

#include "kernels/dropout.hpp"
#include "cuda/device.hpp"
#include "support/case_options.hpp"

namespace trainkern::test {
namespace {

using CudaDropout = OnDevice;
RUN_ON_DEVICE(CudaDropout);

Dropout random_dropout(Random& random, Index cols) {
  return {.rate = random.pick({0.0, 0.1, 0.5, 0.5, 1.0}),
          .key = {random.bits(), random.bits() >> 1},
          .offset = random.pick<Index>({0, 0, Index{1} << 35, (Index{1} << 40) - 50}) +
                    random.pick({0, 8, 1, 2, 3, 4, 5, 6, 7}),
          .row_pitch = random.pick<Index>({0, 0, cols + 3})};
}

/// The host computes in float and rounds once, so its float kernel gives the bits of every mix of types.
template <class X, class Out>
void expect_dropout_of_the_host(Random& random, const cuda::Context& context) {
  const Index rows = random.pick({1, 3, 70}), cols = random.pick<Index>({1, 5, 8, 13, 64, 125, rows < 9 ? 2051 : 21});
  const Dropout options = random_dropout(random, cols);
  const Matrix<X> x = random.matrix<X>(rows, cols), bias = random.matrix<X>(1, cols);
  const Matrix<Out> residual = random.matrix<Out>(rows, cols);
  Matrix<float> expected(rows, cols), d_bias = random.matrix(1, cols), expected_d_bias = d_bias;
  bias_dropout_add(converted<float>(x), converted<float>(bias), converted<float>(residual), expected, options);

  Padded<Out> out(rows, cols);
  Padded<X> d_x(rows, cols);
  Mirror on(context);
  cuda::bias_dropout_add(on(x), on.vector(bias), on(residual), on(out.view()), options, context);
  cuda::bias_dropout_add_backward(on(residual), on(d_x.view()), on.vector(d_bias), options, context);
  on.bring_back();
  EXPECT_TRUE(same_bits(out.values(), converted<Out>(expected)));
  bias_dropout_add_backward(converted<float>(residual), expected, expected_d_bias, options);
  EXPECT_TRUE(same_bits(d_x.values(), converted<X>(expected)));
  EXPECT_TRUE(close(d_bias, expected_d_bias, 2e-6));
}

TEST_P(CudaDropout, HasTheBitsOfTheHostInEveryTypeAtOddSizesStridesAndShards) {
  Random random(1);
  for (int round = 0; round < 25; ++round) {
    SCOPED_TRACE(round);
    expect_dropout_of_the_host<float, float>(random, context);
    expect_dropout_of_the_host<Eigen::half, Eigen::half>(random, context);
    expect_dropout_of_the_host<Eigen::bfloat16, Eigen::bfloat16>(random, context);
    expect_dropout_of_the_host<Eigen::bfloat16, float>(random, context);
  }
}

TEST_P(CudaDropout, WorksInPlaceAndWithoutAddends) {
  Random random(2);
  const Dropout options{.rate = 0.3, .key = {1, 2}};
  Matrix<float> expected = random.matrix(600, 130), other = random.matrix(600, 130);
  expected(0, 0) = -0.0F;
  const cuda::Matrix<float> x = uploaded(expected), residual = uploaded(other);
  cuda::dropout(x, x, {}, context);
  EXPECT_TRUE(same_bits(downloaded(x), expected));

  cuda::dropout(x, x, options, context);
  cuda::dropout_add(x, residual, residual, options, context);
  cuda::bias_dropout_add_backward(residual, residual, {}, options, context);
  dropout(expected, expected, options);
  dropout_add(expected, other, other, options);
  dropout(other, other, options);
  EXPECT_TRUE(same_bits(downloaded(residual), other));
}

TEST_P(CudaDropout, TakesCudasOwnSixteenBitTypes) {
  const Matrix<Eigen::half> x = Random(3).matrix<Eigen::half>(3, 9);
  const cuda::Matrix<Eigen::half> from = uploaded(x);
  const cuda::Matrix<__nv_bfloat16> to(3, 9);
  cuda::dropout(cuda::MatrixView<const __half>(reinterpret_cast<const __half*>(from.data()), 3, 9), to, {}, context);
  Matrix<Eigen::bfloat16> result(3, 9);
  cuda::download(to, result, context);
  EXPECT_TRUE(same_bits(result, converted<Eigen::bfloat16>(x)));
}

TEST_P(CudaDropout, ReachesRowsBeyondTwoBillionElements) {
  constexpr Index stride = (Index{1} << 31) + 8;
  void* memory = nullptr;
  if (cudaMalloc(&memory, (stride + 16) * sizeof(Eigen::half)) != cudaSuccess) GTEST_SKIP() << "it needs 4 GB";
  const cuda::MatrixView<Eigen::half> far(static_cast<Eigen::half*>(memory), 2, 16, stride);
  Matrix<float> values = converted<float>(Random(4).matrix<Eigen::half>(2, 16));
  const cuda::Matrix<Eigen::half> near = uploaded(converted<Eigen::half>(values));
  const Dropout options{.rate = 0.5, .key = {1, 2}, .row_pitch = stride};
  cuda::dropout(near, far, options, context);
  cuda::dropout(far, near, {}, context);
  dropout(values, values, options);
  EXPECT_TRUE(same_bits(converted<float>(downloaded(near)), values));
  EXPECT_EQ(cudaFree(memory), cudaSuccess);
}

TEST_P(CudaDropout, StoredMasksAreThoseOfTheHost) {
  Random random(5);
  for (int round = 0; round < 20; ++round) {
    const Index rows = random.pick({1, 4}), cols = random.pick({1, 31, 32, 33, 100});
    const Dropout options = random_dropout(random, cols);
    DropoutMask expected_mask(rows, cols, options);
    cuda::DropoutMask mask(rows, cols, options, context);
    if (round % 2 == 0) {
      expected_mask.redraw({7, 8});
      mask.redraw({7, 8}, context);
    }
    Matrix<float> expected = random.matrix(4, cols);
    const cuda::Matrix<float> x = uploaded(expected), drawn(4, cols), copied(4, cols);
    mask.apply(x, drawn, context);
    cuda::DropoutMask(expected_mask, context).apply(x, copied, context);
    expected_mask.apply(expected, expected);
    EXPECT_TRUE(same_bits(downloaded(drawn), expected));
    EXPECT_TRUE(same_bits(downloaded(copied), expected));
  }
}

TEST_P(CudaDropout, GivesTheMasksOfTheReference) {
  for (const ReferenceCase& c : reference_cases("dropout_mask")) {
    const cuda::Matrix<float> x = uploaded(Matrix<float>(Matrix<float>::Ones(c.integer("rows"), c.integer("cols"))));
    cuda::dropout(x, x, dropout_of_case(c), context);
    EXPECT_TRUE(same_bits(converted<bool>(downloaded(x)), c.matrix<bool>("expected.kept"))) << c.name();
  }
}

TEST_P(CudaDropout, GivesTheResultsOfPyTorch) {
  for (const ReferenceCase& c : reference_cases("bias_dropout_add")) {
    SCOPED_TRACE(c.name());
    const auto x = uploaded(c.matrix<float>("x")), residual = uploaded(c.matrix<float>("residual"));
    const auto d_out = uploaded(c.matrix<float>("d_out"));
    const auto bias = c.has("bias") ? uploaded(c.vector<float>("bias")) : cuda::Vector<float>();
    const cuda::Matrix<float> d_bias(1, x.cols());
    cuda::bias_dropout_add(x, bias, residual, x, dropout_of_case(c), context);
    cuda::bias_dropout_add_backward(d_out, d_out, d_bias.row(0), dropout_of_case(c), context);
    EXPECT_TRUE(close(downloaded(x), c.matrix("expected.out"), 2e-6));
    EXPECT_TRUE(close(downloaded(d_out), c.matrix("expected.d_x"), 2e-6));
    EXPECT_TRUE(!c.has("bias") || close(downloaded(d_bias), c.matrix("expected.d_bias"), 2e-6));
  }
}

TEST_P(CudaDropout, RefusesWhatTheHostDoes) {
  const cuda::Matrix<float> x(2, 3), none(0, 3);
  const cuda::Vector<float> bias(4), d_bias(3);
  EXPECT_REFUSED("cuda::bias_dropout_add: bias has 4 elements, but x has 3 columns",
                 cuda::bias_dropout_add(x, bias, {}, x, {}, context));
  EXPECT_REFUSED("needs a key", cuda::dropout(x, x, {.rate = 0.5}, context));
  EXPECT_REFUSED("d_bias overlaps d_out", cuda::bias_dropout_add_backward(x, {}, x.row(0), {}, context));
  cuda::dropout(none, none, {}, context);
  cuda::bias_dropout_add_backward(none, none, d_bias, {}, context);
  EXPECT_EQ(downloaded(d_bias), std::vector<float>(3));
}

}  // namespace
}  // namespace trainkern::test
