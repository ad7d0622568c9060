#include <limits>
#include <vector>

#include "plain.hpp"
#include "stored_case.hpp"
#include "support/allocations.hpp"
#include "support/contexts.hpp"
#include "support/errors.hpp"
#include "support/padded.hpp"

namespace trainkern::test {
namespace {

ISA_SUITE(Ctc);

constexpr double impossible = std::numeric_limits<double>::infinity();

double log_add(double a, double b) {
  return a == -impossible ? b : std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

/// The logarithm of the weight of all paths up to each step and state, with that step's own chance.
Matrix<double> plain_ctc_paths(const Matrix<double>& log_chances, const std::vector<Index>& states) {
  Matrix<double> paths = Matrix<double>::Constant(log_chances.rows(), std::ssize(states), -impossible);
  const Index* const class_of = states.data();
  for (Index t = 0; t < paths.rows(); ++t) {
    for (Index s = 0; s < paths.cols(); ++s) {
      double sum = t == 0 && s < 2 ? 0 : -impossible;
      const Index farthest = s >= 2 && class_of[s] != class_of[s - 2] ? s - 2 : std::max<Index>(s - 1, 0);
      for (Index from = farthest; from <= s && t > 0; ++from) sum = log_add(sum, paths(t - 1, from));
      paths(t, s) = sum + log_chances(t, class_of[s]);
    }
  }
  return paths;
}

/// Of one sample, as Graves has it. Replaces the logits with their gradient.
double plain_ctc(Matrix<double>& logits, const std::vector<int>& labels, Index blank) {
  const Index steps = logits.rows(), count = 2 * std::ssize(labels) + 1;
  if (steps == 0) return labels.empty() ? 0 : impossible;
  for (Index t = 0; t < steps; ++t) {
    double total = -impossible;
    for (const double logit : logits.row(t)) total = log_add(total, logit);
    logits.row(t).array() -= total;
  }
  std::vector<Index> states{blank};
  for (const int label : labels) states.insert(states.end(), {label, blank});
  const Matrix<double> log_chances = logits, before = plain_ctc_paths(log_chances, states);
  const Matrix<double> after = plain_ctc_paths(log_chances.colwise().reverse(), {states.rbegin(), states.rend()});
  const double total = log_add(before(steps - 1, count - 1), count > 1 ? before(steps - 1, count - 2) : -impossible);
  for (double& logit : logits.reshaped()) logit = total == -impossible ? 0 : std::exp(logit);
  for (Index t = 0; t < steps && total > -impossible; ++t) {
    for (Index s = 0; s < count; ++s) {
      const Index c = states.data()[s];
      if (log_chances(t, c) == -impossible) continue;
      logits(t, c) -= std::exp(before(t, s) + after(steps - 1 - t, count - 1 - s) - log_chances(t, c) - total);
    }
  }
  return -total;
}

template <class T>
void expect_torch_ctc(const Context& context) {
  for (const bool is_mean : {true, false}) {
    const auto stored = dense_case<T>(is_mean ? "ctc_mean" : "ctc_sum");
    const auto labels = stored.ids("labels"), lengths = stored.ids("lengths"), counts = stored.ids("label_lengths");
    Matrix<T> logits = stored["logits"];
    Matrix<double> losses(1, 5), expected = dense_case<double>(is_mean ? "ctc_mean" : "ctc_sum")["row_losses"];
    CtcLoss<T> call{.logits = time_major(logits, 5), .lengths = lengths, .labels = labels, .label_lengths = counts};
    CtcOptions options{
        .blank = is_mean ? 0 : 4, .reduction = is_mean ? Reduction::mean : Reduction::sum, .row_losses = losses};
    EXPECT_EQ(ctc_loss(call, options, context), impossible);
    EXPECT_EQ(losses(3), std::exchange(expected(3), 0));

    call.d_logits = time_major(logits, 5);
    options.zero_infinity = true;
    stored.expect_loss(ctc_loss(call, options, context));
    stored.expect("d_logits", logits);
    EXPECT_TRUE(close(losses, expected, stored.tolerance));
  }
}

TEST_P(Ctc, MatchesPyTorchWithRepeatedEmptyAndImpossibleTargets) {
  expect_torch_ctc<float>(context());
  expect_torch_ctc<double>(context());
}

TEST_P(Ctc, FloatMatchesPyTorchsDoubleOverFiveThousandSteps) {
  Matrix<float> logits(5000, 6), every_250th(20, 6);
  for (Index i = 0; i < logits.size(); ++i) {
    const Index t = i / 6, c = i % 6;
    logits(i) = static_cast<float>((t * t + 7 * t * c + 3 * c) % 37) / 4 + (c == 0 ? 6.0F : 0.0F);
  }
  std::vector<int> labels;
  for (int i = 0; i < 700; ++i) labels.push_back(1 + i * i / 3 % 5);
  const std::vector counts{700};
  const auto stored = dense_case<float>("ctc_long");
  const SequenceView<float> sequence = time_major(logits, 1);
  stored.expect_loss(ctc_loss({.logits = sequence, .labels = labels, .label_lengths = counts, .d_logits = sequence},
                              {.reduction = Reduction::sum}, context()));
  for (Index i = 0; i < 20; ++i) every_250th.row(i) = logits.row(250 * i);
  stored.expect("d_logits", every_250th);
}

template <class T>
void expect_plain_ctc(Random& random, const Context& context, double tolerance) {
  const Index batch = random.between(1, 4), steps = random.between(1, 70), classes = random.pick<Index>({2, 3, 9, 37});
  const double scale = random.pick({1.0, 1.0, 8.0, 300.0});
  RandomWeights<T> weights(random.bits());
  Matrix<double> losses = nans<double>(1, batch), expected = Matrix<double>::Zero(batch * steps, classes);
  const CtcOptions options{.blank = random.between(0, classes - 1),
                           .reduction = random.pick({Reduction::mean, Reduction::sum}),
                           .grad_scale = random.pick({1.0, -2.5}),
                           .row_losses = losses,
                           .row_weights = weights.draw(batch),
                           .zero_infinity = true};
  Matrix<T> values = nans<T>(batch * steps, classes);
  Matrix<int> labels = Matrix<int>::Constant(batch, 40, -7);
  Matrix<double> expected_losses(1, batch);
  std::vector<Index> lengths, counts;
  double total = 0;
  for (Index sample = 0; sample < batch; ++sample) {
    const Index length = lengths.emplace_back(random.chance(0.5) ? steps : random.between(0, steps));
    const Index count = counts.emplace_back(random.between(0, std::min<Index>(40, 1 + 3 * length / 4)));
    std::vector<int> own;
    for (Index i = 0; i < count; ++i)
      labels(sample, i) =
          own.emplace_back(static_cast<int>((options.blank + random.between(1, classes - 1)) % classes));
    Matrix<T> logits = random.matrix<T>(length, classes, scale);
    for (Index t = 0; t < length; ++t) {
      if (random.chance(0.05)) logits(t, random.between(0, classes - 1)) = masked;
    }
    Matrix<double> gradient = converted<double>(logits);
    const double loss = plain_ctc(gradient, own, options.blank),
                 weight = detail::weight_at(options.row_weights, sample);
    const auto divisor =
        static_cast<double>(options.reduction == Reduction::sum ? 1 : batch * std::max<Index>(count, 1));
    expected_losses(sample) = loss == impossible ? 0 : weight * loss;
    total += expected_losses(sample) / divisor;
    values.middleRows(sample * steps, length) = logits;
    expected.middleRows(sample * steps, length) = gradient * (options.grad_scale * weight / divisor);
  }

  Padded<T> logits(values), d_logits(batch * steps, classes);
  CtcLoss<T> call{.logits = batch_major(logits.view(), batch),
                  .lengths = lengths,
                  .padded_labels = labels,
                  .label_lengths = counts};
  const double loss = ctc_loss(call, options, context);
  EXPECT_NEAR(loss, total, tolerance * (1 + total));
  call.d_logits = batch_major(d_logits.view(), batch);
  EXPECT_EQ(ctc_loss(call, options, context), loss);
  EXPECT_TRUE(close_at_scale(losses, expected_losses, tolerance, 1));
  // A difference of logits is rounded at their scale.
  EXPECT_TRUE(close_at_scale(d_logits.values(), expected, tolerance * scale, 0.01));
}

TEST_P(Ctc, MatchesThePlainTwin) {
  Random random(1);
  for (int trial = 0; trial < 60; ++trial) {
    SCOPED_TRACE(trial);
    expect_plain_ctc<float>(random, context(), 2e-6);
    if (trial % 3 == 0) expect_plain_ctc<double>(random, context(), 1e-12);
  }
}

TEST_P(Ctc, HugeLogitsGiveAFiniteLossAndNanShows) {
  Matrix<float> logits{{1e30F, -1e30F}, {0, -1e9F}, {0, -1e20F}}, d_logits(3, 2);
  const std::vector one{1};
  const CtcLoss<float> call{
      .logits = time_major(logits, 1), .labels = one, .label_lengths = one, .d_logits = time_major(d_logits, 1)};
  EXPECT_NEAR(ctc_loss(call, {}, context()), 1e9, 1e3);
  EXPECT_TRUE(close(d_logits, Matrix<float>{{0, 0}, {1, -1}, {0, 0}}, 1e-6));
  logits(2, 1) = std::nanf("");
  EXPECT_TRUE(std::isnan(ctc_loss(call, {.zero_infinity = true}, context())));
  EXPECT_TRUE(d_logits.hasNaN());
}

TEST_P(Ctc, BitsAreTheSameOnAnyNumberOfThreadsAndWarmCallsDoNotAllocate) {
  Random random(2);
  const Matrix<float> logits = random.matrix(90 * 9, 21, 3);
  Matrix<int> labels(9, 30);
  for (int& label : labels.reshaped()) label = static_cast<int>(random.between(1, 20));
  const std::vector counts{30, 0, 7, 30, 16, 1, 29, 8, 15};
  Matrix<float> d_logits(90 * 9, 21);
  const CtcLoss<float> call{.logits = time_major(logits, 9),
                            .padded_labels = labels,
                            .label_lengths = counts,
                            .d_logits = time_major(d_logits, 9)};
  Workspace workspace;
  double loss = 0;
  EXPECT_EQ(allocations_when_warm([&] { loss = ctc_loss(call, {}, context(nullptr, &workspace)); }), 0);
  const Matrix<float> serial = d_logits;
  for_several_thread_counts([&](Executor* executor) {
    d_logits.setZero();
    EXPECT_EQ(ctc_loss(call, {}, context(executor)), loss);
    EXPECT_TRUE(same_bits(d_logits, serial));
  });
}

TEST_P(Ctc, TheGreedyDecoderMergesRepeatsAndThenDropsBlanks) {
  const Matrix<int> best{{2, 2, 0, 2, 19, 19, 0}, {0, 0, 0, 0, 0, 0, 0}, {5, 1, 1, 3, 3, 3, 3}};
  Matrix<float> logits = Random(3).matrix(21, 20);
  for (Index i = 0; i < 21; ++i) logits(i, best(i)) = 2;
  const std::vector lengths{7, 7, 3};
  Matrix<int> labels(3, 7);
  std::vector<Index> counts(3);
  ctc_greedy_decode(batch_major(logits, 3), labels, counts, {.lengths = lengths}, context());
  EXPECT_EQ(counts, (std::vector<Index>{3, 0, 2}));
  EXPECT_EQ(labels,
            (Matrix<int>{{2, 2, 19, -1, -1, -1, -1}, {-1, -1, -1, -1, -1, -1, -1}, {5, 1, -1, -1, -1, -1, -1}}));
  ctc_greedy_decode(batch_major(logits, 3), labels, counts, {.blank = 19}, context());
  EXPECT_EQ(labels, (Matrix<int>{{2, 0, 2, 0, -1, -1, -1}, {0, -1, -1, -1, -1, -1, -1}, {5, 1, 3, -1, -1, -1, -1}}));
}

TEST(CtcChecks, RefuseBadArguments) {
  const Matrix<float> logits = Matrix<float>::Zero(6, 4);
  const auto loss = [&](const std::vector<int>& labels, const std::vector<int>& counts, const std::vector<int>& lengths,
                        Index blank = 0) {
    ctc_loss({.logits = time_major(logits, 2), .lengths = lengths, .labels = labels, .label_lengths = counts},
             {.blank = blank});
  };
  EXPECT_REFUSED("label 1 of sample 1 is 0, which is the blank", loss({1, 2, 0}, {1, 2}, {3, 3}));
  EXPECT_REFUSED("label 0 of sample 0 is 4, but must be one of 4", loss({4}, {1, 0}, {3, 3}));
  EXPECT_REFUSED("label_lengths[1] is 2, but must lie in [0, 1]", loss({1, 2}, {1, 2}, {3, 3}));
  EXPECT_REFUSED("as padded_labels", loss({1, 2, 3}, {1, 1}, {3, 3}));
  EXPECT_REFUSED("label_lengths has 1 elements", loss({1}, {1}, {3, 3}));
  EXPECT_REFUSED("lengths[1] is 4, but must lie in [0, 3]", loss({1}, {1, 0}, {3, 4}));
  EXPECT_REFUSED("blank is 4", loss({1}, {1, 0}, {3, 3}, 4));
  EXPECT_REFUSED("both are absent", ctc_loss({.logits = time_major(logits, 2)}));
  Matrix<int> labels(2, 2);
  std::vector<int> counts(2);
  EXPECT_REFUSED("labels is 2 x 2, but must be 2 x 3", ctc_greedy_decode(time_major(logits, 2), labels, counts));
}

}  // namespace
}  // namespace trainkern::test
