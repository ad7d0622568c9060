// The norms and the loss on the device, against the host's.

#include "kernels/nn.hpp"
#include "cuda/device.hpp"

namespace trainkern::test {
namespace {

using CudaNn = OnDevice;
RUN_ON_DEVICE(CudaNn);

/// Widths for every size of team.
Index random_width(Random& random) { return random.pick({3, 8, 19, 64, 250, 1024, 1029, 2500}); }

struct Scales {
  double x = 1, d_out = 1, epsilon = 1e-5;
};

/// The host's results are in float, from the same rounded inputs. `rounding` is the precision of T.
template <class T>
void expect_norm_of_the_host(Random& random, double rounding, const cuda::Context& context, const Scales& scales = {}) {
  const Index cols = random_width(random), rows = random.pick<Index>({1, 6, cols < 100 ? 300 : 9});
  const Dropout dropout{.rate = random.pick({0.0, 0.25}), .key = {random.bits(), 0}, .offset = random.pick({0, 5})};
  const Matrix<T> x = random.matrix<T>(rows, cols, scales.x), bias = random.matrix<T>(1, cols, scales.x);
  const Matrix<T> residual = random.matrix<T>(rows, cols, scales.x), d_out = random.matrix<T>(rows, cols, scales.d_out);
  const Matrix<T> d_sum = random.matrix<T>(rows, cols, scales.d_out / scales.x);
  const Matrix<float> gamma = random.matrix(1, cols), beta = random.matrix(1, cols);
  Matrix<float> gradients = random.matrix(3, cols), expected_gradients = gradients;  // of gamma, beta and the bias
  const auto row = [](Matrix<float>& matrix, Index r) { return MatrixView<float>(matrix).row(r); };
  NormOptions<float> norm{.kind = random.pick({Norm::layer, Norm::rms}), .epsilon = scales.epsilon};
  if (random.chance(0.7)) norm.gamma = gamma;
  if (random.chance(0.7)) norm.beta = beta;

  Padded<T> sum(rows, cols), out(rows, cols), d_x(rows, cols), d_residual(rows, cols);
  Mirror on(context);
  const cuda::NormOptions options{.kind = norm.kind,
                                  .gamma = on(norm.gamma),
                                  .beta = on(norm.beta),
                                  .epsilon = norm.epsilon,
                                  .d_gamma = on(row(gradients, 0)),
                                  .d_beta = on(row(gradients, 1))};
  cuda::bias_dropout_add_norm(on(x), on.vector(bias), on(residual), on(sum.view()), on(out.view()), dropout, options,
                              context);
  cuda::bias_dropout_add_norm_backward(on(d_out), on(d_sum), on(sum.view()), on(d_x.view()), on(row(gradients, 2)),
                                       on(d_residual.view()), dropout, options, context);
  on.bring_back();

  Matrix<float> expected(rows, cols), expected_d_x(rows, cols);
  bias_dropout_add(converted<float>(x), converted<float>(bias), converted<float>(residual), expected, dropout);
  EXPECT_TRUE(same_bits(sum.values(), converted<T>(expected)));
  const Matrix<float> stored_sum = converted<float>(sum.values());
  normalize(stored_sum, expected, norm);
  EXPECT_TRUE(close(out.values(), expected, 1e-5 + rounding));

  norm.d_gamma = row(expected_gradients, 0);
  norm.d_beta = row(expected_gradients, 1);
  bias_dropout_add_norm_backward(converted<float>(d_out), converted<float>(d_sum), stored_sum, {}, {}, expected, {},
                                 norm);
  EXPECT_TRUE(close(d_residual.values(), expected, 1e-5 + rounding));
  bias_dropout_add_backward(converted<float>(d_residual.values()), expected_d_x, row(expected_gradients, 2), dropout);
  EXPECT_TRUE(same_bits(d_x.values(), converted<T>(expected_d_x)));
  EXPECT_TRUE(close(gradients, expected_gradients, 1e-5));
}

TEST_P(CudaNn, FusedNormsFollowTheHost) {
  Random random(1);
  for (int round = 0; round < 14; ++round) {
    SCOPED_TRACE(round);
    expect_norm_of_the_host<float>(random, 0, context);
    if (round % 2 == 0) expect_norm_of_the_host<Eigen::half>(random, 0x1p-11, context);
    if (round % 2 == 1) expect_norm_of_the_host<Eigen::bfloat16>(random, 0x1p-8, context);
  }
}

TEST_P(CudaNn, FusedNormsFollowTheHostAtAnyFiniteScale) {
  Random random(5);
  for (const Scales& scales : {Scales{.x = 2e19}, Scales{.x = 8e37, .d_out = 1e36}, Scales{.x = 100, .d_out = 1e36},
                               Scales{.x = 1e-30, .epsilon = 1e-62}}) {
    for (int round = 0; round < 5; ++round) {
      SCOPED_TRACE(testing::Message() << scales.x << ", round " << round);
      expect_norm_of_the_host<float>(random, 0, context, scales);
      if (round == 0) expect_norm_of_the_host<Eigen::bfloat16>(random, 0x1p-8, context, scales);
    }
  }
}

TEST_P(CudaNn, FusedNormsWorkInPlaceAroundALargeMean) {
  Random random(2);
  const Dropout dropout{.rate = 0.25, .key = {1, 2}};
  Matrix<float> x = random.matrix(5, 1100), sum = random.matrix(5, 1100), d = random.matrix(5, 1100);
  for (Index i = 0; i < sum.size(); ++i) sum(i) += 10000;
  const cuda::Matrix<float> its_x = uploaded(x), its_sum = uploaded(sum), its_d = uploaded(d), alone(5, 1100);
  cuda::bias_dropout_add_norm(its_x, {}, its_sum, {}, alone, dropout, {}, context);
  cuda::bias_dropout_add_norm(its_x, {}, its_sum, its_sum, its_x, dropout, {}, context);
  cuda::bias_dropout_add_norm_backward(its_d, {}, its_sum, its_sum, {}, its_d, dropout, {}, context);
  bias_dropout_add_norm(x, {}, sum, sum, x, dropout);
  bias_dropout_add_norm_backward(d, {}, sum, sum, {}, d, dropout);
  EXPECT_TRUE(close(downloaded(its_x), x, 1e-5));
  EXPECT_TRUE(same_bits(downloaded(alone), downloaded(its_x)));
  EXPECT_TRUE(close(downloaded(its_d), d, 1e-5));
  EXPECT_TRUE(close(downloaded(its_sum), sum, 1e-5));
  EXPECT_REFUSED("cuda::bias_dropout_add_norm: epsilon is -1",
                 cuda::bias_dropout_add_norm(its_x, {}, {}, {}, alone, {}, {.epsilon = -1}, context));
}

template <class T>
void expect_loss_of_the_host(Random& random, double rounding, const cuda::Context& context) {
  const Index classes = random_width(random), rows = random.pick<Index>({1, 7, classes < 100 ? 300 : 4});
  const std::vector<std::int64_t> targets =
      random_ids(random, rows, random.pick({-1, 0}), std::min<Index>(classes - 2, 30));
  Matrix<float> logits = converted<float>(random.matrix<T>(rows, classes, random.pick({1.0, 200.0})));
  for (Index r = 0; r < rows; r += 2) logits(r, classes - 1) = -std::numeric_limits<float>::infinity();
  Matrix<double> row_losses = nans<double>(1, rows), expected_row_losses = row_losses, loss = nans<double>(1, 1);
  const CrossEntropyOptions options{.label_smoothing = random.pick({0.0, 0.1}),
                                    .reduction = random.pick({Reduction::mean, Reduction::sum}),
                                    .grad_scale = random.pick({1.0, 8.0}),
                                    .row_losses = expected_row_losses};

  Padded<T> in_place(converted<T>(logits));
  Mirror on(context);
  cuda::softmax_cross_entropy(on(in_place.view()), on.vector(targets), on(in_place.view()), on.vector(loss),
                              {options.label_smoothing, options.reduction, options.grad_scale, on.vector(row_losses)},
                              context);
  on.bring_back();
  const double expected = softmax_cross_entropy(logits, targets, logits, options);
  EXPECT_NEAR(loss(0), expected, 2e-6 * std::abs(expected));
  EXPECT_TRUE(close(row_losses, expected_row_losses, 2e-6));
  EXPECT_TRUE(close(in_place.values(), logits, 2e-6 + rounding));
}

TEST_P(CudaNn, CrossEntropyFollowsTheHost) {
  Random random(3);
  for (int round = 0; round < 16; ++round) {
    SCOPED_TRACE(round);
    expect_loss_of_the_host<float>(random, 0, context);
    expect_loss_of_the_host<Eigen::bfloat16>(random, 0x1p-8, context);
  }
}

TEST_P(CudaNn, CrossEntropyIgnoresOnlyTheTargetThatIsNamed) {
  const Matrix<float> zeros = Matrix<float>::Zero(3, 4);
  const cuda::Matrix<float> logits = uploaded(zeros), d_logits(3, 4);
  const cuda::Vector<double> loss(1);
  for (const int ignored : {-100, 3}) {
    const std::vector targets{2, ignored, 0};
    cuda::softmax_cross_entropy(logits, uploaded(targets), d_logits, loss, {.ignore_index = ignored}, context);
    Matrix<float> expected = zeros;
    softmax_cross_entropy(zeros, targets, expected, {.ignore_index = ignored});
    EXPECT_NEAR(downloaded(loss)[0], 1.3863, 1e-4);
    EXPECT_TRUE(close(downloaded(d_logits), expected, 2e-6));
  }
  cuda::softmax_cross_entropy(logits, uploaded(std::vector{2, -1, 0}), {}, loss, {.ignore_index = -100}, context);
  EXPECT_REFUSED("targets[1] is -1, but must be -100 or one of 4 classes", cuda::synchronize(context));
}

TEST_P(CudaNn, ABadTargetStopsTheLoss) {
  const Matrix<float> values = Random(4).matrix(3, 5);
  const cuda::Matrix<float> logits = uploaded(values);
  const cuda::Vector<double> loss = uploaded(std::vector{7.0});
  cuda::softmax_cross_entropy(logits, uploaded(std::vector{0, 5, -2}), logits, loss, {}, context);
  EXPECT_REFUSED("cuda::softmax_cross_entropy: targets[1] is 5, but must be -1 or one of 5 classes",
                 cuda::synchronize(context));
  EXPECT_TRUE(same_bits(downloaded(logits), values));
  EXPECT_EQ(downloaded(loss)[0], 7);

  cuda::softmax_cross_entropy(logits, uploaded(std::vector{-1, -1, -1}), {}, loss, {}, context);
  EXPECT_EQ(downloaded(loss)[0], 0);
  EXPECT_REFUSED("targets has 1 elements, but there are 3 rows",
                 cuda::softmax_cross_entropy(logits, cuda::Vector<int>(1), {}, loss, {}, context));
}

}  // namespace
}  // namespace trainkern::test
