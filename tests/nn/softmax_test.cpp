#include "plain.hpp"
#include "support/allocations.hpp"
#include "support/contexts.hpp"
#include "support/errors.hpp"
#include "support/padded.hpp"

namespace trainkern::test {
namespace {

ISA_SUITE(Softmax);

/// D is the type of the gradient.
template <class T, class D>
void expect_plain_cross_entropies(const Context& context, double loss_tolerance, double gradient_tolerance) {
  Random random(1);
  RandomWeights<Compute<T>> weights(2);
  for (int trial = 0; trial < 120; ++trial) {
    const Index rows = random.between(0, 9), classes = trial < 110 ? random.between(2, 140) : 4300 + trial;
    SCOPED_TRACE(testing::Message() << "trial " << trial << ", " << rows << " x " << classes);
    auto targets = random_targets(random, rows, classes);
    CrossEntropyOptions options = random_options(random);
    if (trial % 4 == 1) ignore_another(random, classes, options, targets);
    options.class_weights = weights.draw(classes);
    options.row_weights = weights.draw(rows);
    Matrix<T> values = random.matrix<T>(rows, classes, random.pick({1.0, 30.0}));
    for (Index i = 0; i < values.size(); ++i) {
      const Index target = targets.data()[i / classes];
      if (target == options.ignore_index.value_or(-1)) values(i) = std::numeric_limits<T>::quiet_NaN();
      if (trial % 3 == 0 && i % classes != target && random.chance(0.3)) values(i) = static_cast<T>(masked);
    }
    const LossResult expected = plain_cross_entropy(converted<double>(values), targets, options);

    Padded<T> logits(values);
    Padded<D> d_logits(rows, classes);
    Matrix<double> row_losses = nans<double>(1, rows);
    options.row_losses = row_losses;
    const double loss = softmax_cross_entropy(logits.view(), targets, d_logits.view(), options, context);
    EXPECT_NEAR(loss, expected.loss, loss_tolerance * (1 + expected.loss));
    EXPECT_TRUE(close_at_scale(row_losses, expected.row_losses, loss_tolerance, 1));
    EXPECT_TRUE(close_at_scale(d_logits.values(), expected.d_logits, gradient_tolerance, 0.5));
    EXPECT_EQ(softmax_cross_entropy(logits.view(), targets, {}, options, context), loss);
    if constexpr (std::same_as<T, D>) {
      EXPECT_EQ(softmax_cross_entropy(logits.view(), targets, logits.view(), options, context), loss);
      EXPECT_TRUE(same_bits(logits.values(), d_logits.values()));
    }
  }
}

TEST_P(Softmax, CrossEntropyAgreesWithThePlainTwin) {
  expect_plain_cross_entropies<float, float>(context(), 1e-6, 2e-6);
  expect_plain_cross_entropies<double, double>(context(), 1e-13, 1e-13);
  expect_plain_cross_entropies<Eigen::bfloat16, Eigen::bfloat16>(context(), 1e-6, 0x1p-8);
  expect_plain_cross_entropies<Eigen::half, float>(context(), 1e-6, 2e-6);
}

TEST_P(Softmax, AWeightOfZeroHidesWhatIsNotFinite) {
  Matrix<float> logits{{std::nanf(""), 0}, {masked, 0}, {0, 0}};
  const std::vector<float> classes{0, 3}, rows{0, 1, 1};
  const std::vector targets{1, 0, 1};
  const double loss =
      softmax_cross_entropy(logits, targets, logits, {.class_weights = classes, .row_weights = rows}, context());
  EXPECT_NEAR(loss, std::log(2.0) / 2, 1e-7);
  EXPECT_EQ(logits, (Matrix<float>{{0, 0}, {0, 0}, {0.25F, -0.25F}}));
}

TEST(LossWeights, BadOnesAreRefused) {
  Matrix<float> logits = Matrix<float>::Zero(2, 3);
  const std::vector targets{1, 0};
  const std::vector<float> two{1, -1}, three{1, 1, std::nanf("")};
  const std::vector<double> doubles{1, 1};
  const auto softmax = [&](const CrossEntropyOptions& options) {
    softmax_cross_entropy(logits, targets, logits, options);
  };
  EXPECT_REFUSED("class_weights has 2 elements, but must have 3", softmax({.class_weights = two}));
  EXPECT_REFUSED("class_weights[2] is nan", softmax({.class_weights = three}));
  EXPECT_REFUSED("row_weights[1] is -1", softmax({.row_weights = two}));
  EXPECT_REFUSED("row_weights must be float", softmax({.row_weights = doubles}));
  EXPECT_REFUSED("is for the binary loss", softmax({.positive_weights = two}));
  EXPECT_REFUSED("d_logits overlaps class_weights", softmax({.class_weights = logits.row(0)}));
  EXPECT_REFUSED("positive_weights has 2",
                 binary_cross_entropy_with_logits(logits, logits, {}, {.positive_weights = two}));
}

TEST_P(Softmax, IgnoresOnlyTheTargetThatIsNamed) {
  const Matrix<float> logits = Matrix<float>::Zero(3, 4);
  const std::vector targets{2, -100, 0};
  EXPECT_NEAR(softmax_cross_entropy(logits, targets, {}, {.ignore_index = -100}, context()), 1.3863, 1e-4);
  EXPECT_REFUSED("name it as ignore_index", softmax_cross_entropy(logits, targets, {}));
  EXPECT_REFUSED("targets[1] is -1, but must be -100 or one of 4 classes",
                 softmax_cross_entropy(logits, std::vector{2, -1, 0}, {}, {.ignore_index = -100}));
}

TEST_P(Softmax, AnyFiniteLogitsGiveFiniteResults) {
  constexpr float most = std::numeric_limits<float>::max();
  Matrix<float> logits = Matrix<float>::Constant(2, 100, -most), d_logits(2, 100);
  logits(0, 3) = most;
  const std::vector<std::int64_t> targets{4, 4};
  for (const double smoothing : {0.0, 0.5}) {
    const CrossEntropyOptions options{.label_smoothing = smoothing};
    const LossResult expected = plain_cross_entropy(converted<double>(logits), targets, options);
    EXPECT_NEAR(softmax_cross_entropy(logits, targets, d_logits, options, context()) / expected.loss, 1, 1e-6);
    EXPECT_TRUE(close(d_logits, expected.d_logits, 1e-6));
  }
}

TEST_P(Softmax, ALogitThatIsNanOrInfiniteShowsInTheLossAndTheGradient) {
  for (const float bad : {std::nanf(""), -masked}) {
    Matrix<float> logits = Random(2).matrix(1, 50);
    logits(17) = bad;
    EXPECT_FALSE(std::isfinite(softmax_cross_entropy(logits, std::vector{3}, logits, {}, context())));
    EXPECT_TRUE(std::isnan(logits(3)));
  }
}

TEST_P(Softmax, AMaskedTargetHasAnInfiniteLoss) {
  Matrix<float> logits(1, 3);
  logits << 0, masked, 0;
  EXPECT_EQ(softmax_cross_entropy(logits, std::vector{1}, logits, {}, context()), -masked);
  EXPECT_EQ((std::vector{logits(0), logits(1), logits(2)}), (std::vector{0.5F, -1.0F, 0.5F}));
}

template <class T>
void expect_plain_log_softmax(const Context& context, double tolerance) {
  Random random(3);
  for (int trial = 0; trial < 50; ++trial) {
    const Index rows = random.between(1, 5), classes = trial < 45 ? random.between(2, 140) : 4300 + trial;
    const Matrix<T> logits = random.matrix<T>(rows, classes, 20), d_out = random.matrix<T>(rows, classes);
    Matrix<double> expected = converted<double>(logits), expected_d = converted<double>(d_out);
    for (Index r = 0; r < rows; ++r) {
      expected.row(r).array() -= std::log(expected.row(r).array().exp().sum());
      expected_d.row(r).array() -= expected.row(r).array().exp() * expected_d.row(r).sum();
    }
    Padded<T> out(logits), d_logits(d_out);
    log_softmax(out.view(), out.view(), context);
    log_softmax_backward(out.view(), d_logits.view(), d_logits.view(), context);
    EXPECT_TRUE(close(out.values(), expected, tolerance));
    EXPECT_TRUE(close(d_logits.values(), expected_d, 10 * tolerance));
  }
}

TEST_P(Softmax, ItsLogarithmAgreesWithThePlainTwin) {
  expect_plain_log_softmax<float>(context(), 3e-7);
  expect_plain_log_softmax<double>(context(), 1e-14);
}

TEST_P(Softmax, BitsAreTheSameOnAnyNumberOfThreadsAndNothingIsAllocated) {
  Random random(4);
  const Matrix<float> logits = random.matrix(701, 333, 5);
  const auto targets = random_targets(random, 701, 333);
  Matrix<float> serial(701, 333), serial_log = serial, out = serial;
  const double loss = softmax_cross_entropy(logits, targets, serial, {}, context());
  log_softmax(logits, serial_log, context());
  for_several_thread_counts([&](Executor* executor) {
    const std::int64_t allocations = allocation_count();
    EXPECT_EQ(softmax_cross_entropy(logits, targets, out, {}, context(executor)), loss);
    EXPECT_TRUE(same_bits(out, serial));
    log_softmax(logits, out, context(executor));
    EXPECT_TRUE(same_bits(out, serial_log));
    EXPECT_EQ(allocation_count(), allocations);
  });
}

TEST(SoftmaxInput, IsCheckedBeforeAnythingIsWritten) {
  const Matrix<float> before = Random(5).matrix(3, 4);
  Matrix<float> logits = before, narrow(3, 2);
  const std::vector targets{0, 1, 2};
  std::vector<double> two(2);
  EXPECT_REFUSED("softmax_cross_entropy: targets[2] is 4, but must be -1 or one of 4 classes",
                 softmax_cross_entropy(logits, std::vector{0, 1, 4}, logits));
  EXPECT_REFUSED("targets[1] is -100", softmax_cross_entropy(logits, std::vector{0, -100, 1}, logits));
  EXPECT_REFUSED("targets has 2 elements", softmax_cross_entropy(logits, std::vector{0, 1}, logits));
  EXPECT_REFUSED("d_logits is 3 x 2", softmax_cross_entropy(logits, targets, narrow));
  EXPECT_REFUSED("d_logits overlaps logits", softmax_cross_entropy(logits.leftCols(3), targets, logits.rightCols(3)));
  EXPECT_REFUSED("label_smoothing is 2", softmax_cross_entropy(logits, targets, logits, {.label_smoothing = 2}));
  EXPECT_REFUSED("grad_scale is -inf", softmax_cross_entropy(logits, targets, logits, {.grad_scale = masked}));
  EXPECT_REFUSED("row_losses has 2", softmax_cross_entropy(logits, targets, logits, {.row_losses = two}));
  EXPECT_REFUSED("log_softmax: out is 3 x 2", log_softmax(logits, narrow));
  EXPECT_REFUSED("d_out is 3 x 2", log_softmax_backward(logits, narrow, logits));
  EXPECT_TRUE(same_bits(logits, before));
}

}  // namespace
}  // namespace trainkern::test
