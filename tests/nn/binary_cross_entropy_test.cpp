#include "plain.hpp"
#include "support/contexts.hpp"
#include "support/errors.hpp"
#include "support/padded.hpp"

namespace trainkern::test {
namespace {

ISA_SUITE(BinaryCrossEntropy);

LossResult plain_binary_cross_entropy(const Matrix<double>& logits, const Matrix<double>& targets,
                                      const CrossEntropyOptions& options) {
  const auto softplus = [](double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); };
  LossResult result{.row_losses = Matrix<double>::Zero(1, logits.rows()),
                    .d_logits = Matrix<double>::Zero(logits.rows(), logits.cols())};
  const auto ignored = static_cast<double>(options.ignore_index.value());
  for (Index i = 0; i < logits.size(); ++i) {
    if (targets(i) == ignored) continue;
    const double wanted = targets(i) * (1 - options.label_smoothing) + options.label_smoothing / 2;
    const Index r = i / logits.cols(), c = i % logits.cols();
    const double weight = detail::weight_at(options.row_weights, r) * detail::weight_at(options.class_weights, c);
    const double factor = detail::weight_at(options.positive_weights, options.positive_weights.size() > 1 ? c : 0);
    const double positive = weight * factor * wanted, negative = weight * (1 - wanted);
    result.row_losses(r) += positive * softplus(-logits(i)) + negative * softplus(logits(i));
    result.d_logits(i) = negative / (1 + std::exp(-logits(i))) - positive / (1 + std::exp(logits(i)));
  }
  reduce(result, options, static_cast<double>((targets.array() != ignored).count()));
  return result;
}

template <class T>
void expect_plain_binary_losses(const Context& context, double loss_tolerance, double gradient_tolerance) {
  Random random(1);
  RandomWeights<Compute<T>> weights(2);
  for (int trial = 0; trial < 150; ++trial) {
    const Index rows = random.between(0, 40), cols = trial == 0 ? 4321 : random.pick<Index>({1, 1, 3, 16, 77});
    SCOPED_TRACE(testing::Message() << "trial " << trial << ", " << rows << " x " << cols);
    Matrix<T> values = random.matrix<T>(rows, cols, random.pick({2.0, 200.0, 1e30})), targets(rows, cols);
    const float ignored = random.pick({-1.0F, -100.0F, 255.0F, 0.0F, 1.0F});
    for (Index i = 0; i < targets.size(); ++i) {
      const float target = random.pick({0.0F, 1.0F, 0.25F, ignored});
      targets(i) = static_cast<T>(target);
      if (target == ignored) values(i) = std::numeric_limits<T>::quiet_NaN();
    }
    CrossEntropyOptions options = random_options(random);
    options.ignore_index = static_cast<std::int64_t>(ignored);
    if (trial >= 100) {
      options.row_weights = weights.draw(rows);
      options.class_weights = weights.draw(cols);
      options.positive_weights = weights.draw(trial % 3 == 0 ? 1 : cols);
    }
    const LossResult expected =
        plain_binary_cross_entropy(converted<double>(values), converted<double>(targets), options);

    Padded<T> logits(values);
    Matrix<double> row_losses = nans<double>(1, rows);
    if (trial % 2 == 0) options.row_losses = row_losses;
    const double loss = binary_cross_entropy_with_logits(values, targets, values, options, context);
    EXPECT_NEAR(loss, expected.loss, loss_tolerance * (1 + expected.loss));
    EXPECT_TRUE(trial % 2 != 0 || close_at_scale(row_losses, expected.row_losses, loss_tolerance, 1));
    EXPECT_TRUE(close(values, expected.d_logits, gradient_tolerance));
    EXPECT_NEAR(binary_cross_entropy_with_logits(logits.view(), targets, logits.view(), options, context), loss,
                loss_tolerance * loss);
    EXPECT_TRUE(same_bits(logits.values(), values));
  }
}

TEST_P(BinaryCrossEntropy, AgreesWithThePlainTwin) {
  expect_plain_binary_losses<float>(context(), 1e-6, 1e-6);
  expect_plain_binary_losses<double>(context(), 1e-13, 1e-14);
  expect_plain_binary_losses<Eigen::bfloat16>(context(), 1e-6, 0x1p-8);
}

TEST_P(BinaryCrossEntropy, TheLargestFiniteLogitsGiveAFiniteLoss) {
  constexpr float most = std::numeric_limits<float>::max();
  const Matrix<float> logits = Matrix<float>::Constant(2, 100, most), targets = Matrix<float>::Zero(2, 100);
  EXPECT_NEAR(binary_cross_entropy_with_logits(logits, targets, {}, {}, context()) / most, 1, 1e-6);
}

TEST_P(BinaryCrossEntropy, BitsAreTheSameOnAnyNumberOfThreads) {
  Random random(2);
  const Matrix<float> logits = random.matrix(3001, 33, 5), targets = random.matrix(3001, 33).cwiseAbs();
  Matrix<float> serial(3001, 33), out = serial;
  const double loss = binary_cross_entropy_with_logits(logits, targets, serial, {}, context());
  for_several_thread_counts([&](Executor* executor) {
    EXPECT_EQ(binary_cross_entropy_with_logits(logits, targets, out, {}, context(executor)), loss);
    EXPECT_TRUE(same_bits(out, serial));
  });
}

TEST(BinaryCrossEntropyInput, LabelsOfMinusOneAreRefusedUnlessTheyAreNamed) {
  const Matrix<float> logits = Matrix<float>::Constant(1, 4, 6);
  Matrix<float> labels(1, 4);
  labels << 1, -1, -1, -1;
  EXPECT_REFUSED("targets(0, 1) is -1, but must lie in [0, 1]", binary_cross_entropy_with_logits(logits, labels, {}));
  EXPECT_REFUSED("ignore_index", binary_cross_entropy_with_logits(logits, labels, {}, {.ignore_index = -100}));
  EXPECT_NEAR(binary_cross_entropy_with_logits(logits, labels, {}, {.ignore_index = -1}), 0.0024757, 1e-7);
}

TEST(BinaryCrossEntropyInput, IsCheckedBeforeAnythingIsWritten) {
  const Matrix<float> before = Random(3).matrix(3, 4);
  Matrix<float> logits = before, targets = Matrix<float>::Zero(3, 4);
  EXPECT_REFUSED("targets is 2 x 4", binary_cross_entropy_with_logits(logits, targets.topRows(2), logits));
  EXPECT_REFUSED("d_logits overlaps targets", binary_cross_entropy_with_logits(logits, targets, targets));
  for (const float bad : {2.0F, -0.5F, std::nanf("")}) {
    targets(2, 1) = bad;
    EXPECT_REFUSED("targets(2, 1) is", binary_cross_entropy_with_logits(logits, targets, logits));
  }
  EXPECT_TRUE(same_bits(logits, before));
}

}  // namespace
}  // namespace trainkern::test
