#include <limits>

#include "plain.hpp"
#include "stored_case.hpp"
#include "support/contexts.hpp"
#include "support/errors.hpp"
#include "support/padded.hpp"

namespace trainkern::test {
namespace {

using detail::Penalty;

ISA_SUITE(RegressionLosses);

constexpr Penalty all_penalties[]{Penalty::squared, Penalty::absolute, Penalty::huber};

template <class T>
double loss_under(Penalty penalty, MatrixView<const T> predictions, MatrixView<const T> targets, MatrixView<T> gradient,
                  RegressionOptions options, const Context& context) {
  if (penalty == Penalty::squared) return squared_loss(predictions, targets, gradient, options, context);
  if (penalty == Penalty::absolute) return absolute_loss(predictions, targets, gradient, options, context);
  options.delta = 0.75;
  return huber_loss(predictions, targets, gradient, options, context);
}

LossResult plain_regression(Penalty penalty, const Matrix<double>& errors, const RegressionOptions& options) {
  LossResult result{.row_losses = Matrix<double>::Zero(1, errors.rows()), .d_logits = errors};
  double counted = 0;
  for (Index i = 0; i < errors.size(); ++i) {
    const Index r = i / errors.cols(), c = i % errors.cols();
    const double weight = detail::weight_at(options.row_weights, r) * detail::weight_at(options.column_weights, c);
    const double error = errors(i), size = std::abs(error), sign = error == 0 ? 0 : error / size;
    double loss = size, slope = sign;
    if (penalty == Penalty::squared) {
      loss = error * error;
      slope = 2 * error;
    } else if (penalty == Penalty::huber) {
      loss = size <= 0.75 ? error * error / 2 : 0.75 * (size - 0.375);
      slope = size <= 0.75 ? error : 0.75 * sign;
    }
    result.row_losses(r) += weight * loss;
    result.d_logits(i) = weight * slope;
    counted += penalty == Penalty::huber ? 1 : weight;
  }
  reduce(result, options, counted);
  return result;
}

template <class T>
void expect_torch_regressions(const Context& context) {
  const std::string names[]{"squared", "absolute", "huber"};
  for (int i = 0; i < 6; ++i) {
    const bool weighted = i >= 3;
    const auto stored = dense_case<T>((weighted ? "weighted_" : "") + names[i % 3]);
    const auto weights = dense_case<T>("weighted_" + names[i % 3]);
    const Matrix<T> targets = stored["targets"], rows = weights["row_weights"], columns = weights["column_weights"];
    Matrix<T> values = stored["predictions"];
    const RegressionOptions options =
        weighted ? RegressionOptions{.row_weights = rows, .column_weights = columns} : RegressionOptions{};
    stored.expect_loss(loss_under<T>(all_penalties[i % 3], values, targets, values, options, context));
    stored.expect("d_predictions", values);
  }
}

TEST_P(RegressionLosses, MatchPyTorch) {
  expect_torch_regressions<float>(context());
  expect_torch_regressions<double>(context());
}

template <class T>
void expect_plain_regressions(const Context& context, double gradient_tolerance) {
  Random random(1);
  RandomWeights<Compute<T>> weights(2);
  for (int trial = 0; trial < 90; ++trial) {
    SCOPED_TRACE(trial);
    const Penalty penalty = all_penalties[trial % 3];
    const Index rows = trial < 6 ? 3 : random.between(0, 40);
    const Index cols = trial < 6 ? 2321 : random.pick<Index>({0, 1, 1, 3, 16, 77});
    Matrix<T> values = random.matrix<T>(rows, cols, 2);
    const Matrix<T> targets = random.matrix<T>(rows, cols);
    RegressionOptions options{.reduction = random.pick({Reduction::mean, Reduction::sum}),
                              .grad_scale = random.pick({1.0, -2.5}),
                              .row_weights = weights.draw(rows),
                              .column_weights = weights.draw(cols)};
    const LossResult expected =
        plain_regression(penalty, converted<double>(values) - converted<double>(targets), options);

    Padded<T> strided(values), gradient(rows, cols);
    const double tolerance = 1e-6 * (1 + expected.loss);
    EXPECT_NEAR(loss_under<T>(penalty, values, targets, values, options, context), expected.loss, tolerance);
    EXPECT_TRUE(close(values, expected.d_logits, gradient_tolerance));
    Matrix<double> row_losses = nans<double>(1, rows);
    options.row_losses = row_losses;
    EXPECT_NEAR(loss_under<T>(penalty, strided.view(), targets, {}, options, context), expected.loss, tolerance);
    EXPECT_TRUE(close(row_losses, expected.row_losses, 1e-6));
    loss_under<T>(penalty, strided.view(), targets, gradient.view(), options, context);
    EXPECT_TRUE(same_bits(gradient.values(), values));
  }
}

TEST_P(RegressionLosses, MatchThePlainTwin) {
  expect_plain_regressions<float>(context(), 1e-6);
  expect_plain_regressions<Eigen::bfloat16>(context(), 0x1p-8);
}

TEST_P(RegressionLosses, PassNanOnUnlessItsWeightIsZero) {
  const Matrix<float> values{{1}, {1}}, targets{{std::nanf("")}, {1}};
  const std::vector<float> weights{0, 1};
  for (const Penalty penalty : all_penalties) {
    Matrix<float> gradient(2, 1);
    EXPECT_TRUE(std::isnan(loss_under<float>(penalty, values, targets, gradient, {}, context())));
    EXPECT_TRUE(std::isnan(gradient(0)));
    EXPECT_EQ(loss_under<float>(penalty, values, targets, gradient, {.row_weights = weights}, context()), 0);
    EXPECT_EQ(gradient, (Matrix<float>{{0}, {0}}));
  }
}

TEST_P(RegressionLosses, BitsAreTheSameOnAnyNumberOfThreads) {
  Random random(3);
  const Matrix<float> values = random.matrix(9001, 7), targets = random.matrix(9001, 7);
  const Matrix<float> weights = random.matrix(1, 9001).cwiseAbs();
  Matrix<float> serial(9001, 7), shared(9001, 7);
  const double loss = huber_loss(values, targets, serial, {.row_weights = weights}, context());
  for_several_thread_counts([&](Executor* executor) {
    EXPECT_EQ(huber_loss(values, targets, shared, {.row_weights = weights}, context(executor)), loss);
    EXPECT_TRUE(same_bits(shared, serial));
  });
}

TEST(RegressionChecks, RefuseBadArguments) {
  Matrix<float> values = Matrix<float>::Zero(3, 1), targets = values, row = Matrix<float>::Zero(1, 3);
  EXPECT_REFUSED("squared_loss: targets is 1 x 3, but must be 3 x 1", squared_loss(values, row, {}));
  EXPECT_REFUSED("d_predictions overlaps targets", absolute_loss(values, targets, targets));
  EXPECT_REFUSED("column_weights has 3", squared_loss(values, targets, {}, {.column_weights = row}));
  EXPECT_REFUSED("delta is 0", huber_loss(values, targets, {}, {.delta = 0}));
  EXPECT_REFUSED("only huber_loss", squared_loss(values, targets, {}, {.delta = 2}));
}

}  // namespace
}  // namespace trainkern::test
