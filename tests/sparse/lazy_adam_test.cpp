#include <limits>
#include <numeric>
#include <string>

#include "support/allocations.hpp"
#include "support/case_options.hpp"
#include "support/contexts.hpp"
#include "support/errors.hpp"
#include "support/plain_adam.hpp"
#include "trainkern/sparse.hpp"

namespace trainkern::test {
namespace {

ISA_SUITE(LazyAdamOnIsa);

template <class T>
void check_adam_case(const ReferenceCase& reference, double tolerance, const Context& context) {
  SCOPED_TRACE(reference.name());
  Matrix<T> table = reference.matrix<T>("table");
  LazyAdam<T> adam(table.rows(), table.cols(), adam_of_case(reference));
  adam.set_padding_rows(reference.vector<std::int64_t>("padding_rows"));
  for (Index step = 0; step < reference.integer("steps"); ++step) {
    const std::string n = std::to_string(step);
    adam.step(table, reference.vector<std::int64_t>("ids." + n), reference.matrix<T>("grads." + n), context);
  }
  EXPECT_TRUE(close(table, reference.matrix("expected.table"), tolerance));
  EXPECT_TRUE(close(adam.momentum(), reference.matrix("expected.momentum"), tolerance));
  EXPECT_TRUE(close(adam.velocity(), reference.matrix("expected.velocity"), tolerance));
}

TEST_P(LazyAdamOnIsa, GivesPyTorchsNumbers) {
  for (const ReferenceCase& reference : reference_cases("lazy_adam")) {
    check_adam_case<float>(reference, 3e-6, context());
    check_adam_case<double>(reference, 1e-13, context());
  }
}

template <class T>
void check_against_plain_adam(Random& random, double tolerance, const Context& context) {
  const Index rows = random.between(1, 60), cols = random.between(1, 37);
  PlainAdam plain{{.learning_rate = 0.05,
                   .beta1 = random.pick({0.0, 0.9}),
                   .beta2 = random.pick({0.0, 0.9, 0.999}),
                   .epsilon = 1e-2,
                   .weight_decay = random.pick({0.0, 0.3}),
                   .bias_correction = random.pick({BiasCorrection::global, BiasCorrection::per_row}),
                   .epsilon_mode = random.pick({EpsilonMode::tensorflow, EpsilonMode::torch_adam})}};
  Matrix<T> padded = nans<T>(rows, cols + 3);
  const MatrixView<T> table = padded.middleCols(1, cols);
  padded.middleCols(1, cols) = random.matrix<T>(rows, cols);
  plain.insert_rows(converted<double>(table));
  LazyAdam<T> adam(rows, cols, plain.options);
  for (int step = 0; step < 6; ++step) {
    const Keys ids = random_keys(random, random.between(0, 50), -1, rows - 1);
    const auto grads = random.matrix<T>(std::ssize(ids), cols + 2);
    adam.set_learning_rate(plain.options.learning_rate *= 0.9);
    adam.step(table, std::vector<int>(ids.begin(), ids.end()), grads.leftCols(cols), context);
    plain.step(ids, converted<double>(grads.leftCols(cols)));
  }
  EXPECT_TRUE(close(table, plain.matrix(), tolerance));
  EXPECT_TRUE(close(adam.momentum(), plain.matrix(&PlainAdam::Row::momentum), tolerance));
  EXPECT_TRUE(close(adam.velocity(), plain.matrix(&PlainAdam::Row::velocity), tolerance));
  EXPECT_EQ(padded.array().isNaN().count(), 3 * rows);
}

TEST_P(LazyAdamOnIsa, FollowsTheEquationsAtOddSizesAndStrides) {
  Random random(1);
  for (int round = 0; round < 25; ++round) {
    check_against_plain_adam<float>(random, 3e-6, context());
    check_against_plain_adam<double>(random, 1e-13, context());
  }
}

TEST_P(LazyAdamOnIsa, ThreadsGiveTheSameBits) {
  Random random(2);
  const Keys ids = random_keys(random, 6000, -1, 4999);
  const auto grads = random.matrix(6000, 21);
  const auto run = [&](Executor* executor) {
    Matrix<float> table = Random(3).matrix(5000, 21);
    LazyAdam<float> adam(5000, 21, {.bias_correction = BiasCorrection::per_row});
    for (int step = 0; step < 2; ++step) adam.step(table, ids, grads, context(executor));
    return table;
  };
  ThreadExecutor threads(3);
  EXPECT_TRUE(same_bits(run(&threads), run(nullptr)));
  EXPECT_GT(threads.runs(), 0);
}

TEST_P(LazyAdamOnIsa, EqualIdsAreSummedInInputOrder) {
  Matrix<float> table = Matrix<float>::Zero(8, 1);
  LazyAdam<float> adam(8, 1, {.beta1 = 0});
  adam.step(table, Keys{7, 2, 7, 7, 2, 2}, column_of({1e8F, 1e8F, 1.F, -1e8F, -1e8F, 1.F}), context());
  EXPECT_EQ(adam.momentum()(7, 0), 0);
  EXPECT_EQ(adam.momentum()(2, 0), 1);
}

TEST(LazyAdam, EqualIdsAreMergedBeforeTheMoments) {
  Matrix<float> table = Matrix<float>::Zero(8, 1);
  LazyAdam<float> adam(8, 1);
  adam.step(table, Keys{7, 7}, column_of({1.F, 2.F}));
  EXPECT_FLOAT_EQ(adam.momentum()(7, 0), 0.3F);
  EXPECT_FLOAT_EQ(adam.velocity()(7, 0), 0.009F);
}

/// How far a row moves at its first update, after `earlier` steps.
double first_move(const AdamOptions& options, float gradient, std::int64_t earlier = 0) {
  Matrix<float> table = Matrix<float>::Zero(1, 1);
  LazyAdam<float> adam(1, 1, options);
  adam.set_step_count(earlier);
  adam.step(table, Keys{0}, column_of({gradient}));
  return -table(0, 0);
}

TEST(LazyAdam, TheEpsilonModesDifferOnTinyGradients) {
  EXPECT_NEAR(first_move({.learning_rate = 1}, 1e-8F), 0.0306534, 1e-7);
  EXPECT_NEAR(first_move({.learning_rate = 1, .epsilon_mode = EpsilonMode::torch_adam}, 1e-8F), 0.5, 1e-6);
}

TEST(LazyAdam, ALateRowOvershootsUnlessCorrectedPerRow) {
  EXPECT_NEAR(first_move({.learning_rate = 1}, 1, 9999), 3.162, 1e-3);
  EXPECT_NEAR(first_move({.learning_rate = 1, .bias_correction = BiasCorrection::per_row}, 1, 9999), 1, 1e-5);
}

TEST(LazyAdam, AnEpsilonTooSmallForFloatGivesNoNan) { EXPECT_EQ(first_move({.epsilon = 1e-60}, 0), 0); }

TEST(LazyAdam, BiasCorrectionHoldsAtAnyStepCount) {
  for (const double beta : {0.0, 0.5, 0.999, 1 - 1e-12}) {
    const detail::PowerComplement complement(beta);
    for (std::uint64_t t = 1; t < UINT64_MAX / 8; t = 3 * t + 1) {
      const double exact = -std::expm1(static_cast<double>(t) * std::log1p(beta - 1));
      EXPECT_NEAR(complement(t), exact, 1e-14 * exact) << beta << " " << t;
    }
  }
}

TEST(LazyAdam, PaddingAndEmptyBatchesCountButChangeNoRow) {
  const auto start = column_of({1.F, 2.F, 3.F});
  Matrix<float> table = start;
  LazyAdam<float> adam(3, 1, {.weight_decay = 1, .bias_correction = BiasCorrection::per_row});
  adam.set_padding_rows({2, 0});
  adam.step(table, Keys{0, -1, 2}, nans(3, 1));
  adam.step(table, Keys{}, Matrix<float>(0, 1));
  EXPECT_TRUE(same_bits(table, start));
  EXPECT_TRUE(adam.velocity().eigen().isZero(0));
  EXPECT_TRUE(adam.row_counts().eigen().isZero());
  EXPECT_EQ(adam.step_count(), 2);
}

TEST(LazyAdam, ABadBatchChangesNothing) {
  Matrix<float> table = Matrix<float>::Zero(3, 1), other(2, 1);
  LazyAdam<float> adam(3, 1);
  const auto grads = column_of({1.F, 2.F});
  EXPECT_REFUSED("LazyAdam::step: ids[1] is 3", adam.step(table, Keys{0, 3}, grads));
  EXPECT_REFUSED("ids[1] is -2", adam.step(table, Keys{0, -2}, grads));
  EXPECT_REFUSED("grads is 2 x 1, but must be 1 x 1", adam.step(table, Keys{0}, grads));
  EXPECT_REFUSED("table is 2 x 1, but must be 3 x 1", adam.step(other, Keys{0, 1}, grads));
  EXPECT_REFUSED("grads overlaps table", adam.step(table, Keys{0, 1}, table.topRows(2)));
  EXPECT_REFUSED("overlaps table", adam.step(adam.velocity(), Keys{0, 1}, grads));
  EXPECT_REFUSED("ids is required", adam.step(table, {}, grads));
  EXPECT_REFUSED("a padding row is 3", adam.set_padding_rows({3}));
  EXPECT_TRUE(table.isZero(0));
  EXPECT_TRUE(adam.momentum().eigen().isZero(0));
  EXPECT_EQ(adam.step_count(), 0);
}

TEST(LazyAdam, OptionsOutOfRangeAreRefused) {
  LazyAdam<float> adam(1, 1);
  const double nan = std::numeric_limits<double>::quiet_NaN(), inf = std::numeric_limits<double>::infinity();
  for (const double bad : {-0.1, inf, nan}) {
    EXPECT_REFUSED("learning_rate is", adam.set_learning_rate(bad));
    EXPECT_REFUSED("beta1 is", adam.set_options({.beta1 = bad}));
    EXPECT_REFUSED("beta2 is", adam.set_options({.beta2 = bad}));
    EXPECT_REFUSED("epsilon is", adam.set_options({.epsilon = bad}));
    EXPECT_REFUSED("weight_decay is", LazyAdam<float>(1, 1, {.weight_decay = bad}));
  }
  EXPECT_REFUSED("beta2 is 1, but must lie in [0, 1)", adam.set_options({.beta2 = 1}));
  EXPECT_REFUSED("epsilon is 0", adam.set_options({.epsilon = 0}));
  EXPECT_REFUSED("step count is -1", adam.set_step_count(-1));
  EXPECT_EQ(adam.options(), AdamOptions{});
}

TEST(LazyAdam, ImpossibleSizesAreRefused) {
  EXPECT_REFUSED("negative", LazyAdam<float>(-1, 4));
  EXPECT_REFUSED("overflows", LazyAdam<float>(Index{1} << 40, Index{1} << 40));
  EXPECT_REFUSED("cannot allocate", LazyAdam<float>(Index{1} << 40, Index{1} << 16));
}

TEST(LazyAdam, CopiedStateResumesToTheBit) {
  Random random(4);
  const Keys ids = random_keys(random, 20, 0, 9);
  const auto grads = random.matrix(20, 3);
  Matrix<float> table = random.matrix(10, 3);
  LazyAdam<float> adam(10, 3, {.beta1 = 0.5, .bias_correction = BiasCorrection::per_row}), resumed(10, 3);
  for (int step = 0; step < 5; ++step) adam.step(table, ids, grads);
  resumed.momentum().eigen() = adam.momentum().eigen();
  resumed.velocity().eigen() = adam.velocity().eigen();
  resumed.row_counts().eigen() = adam.row_counts().eigen();
  resumed.set_options(adam.options());
  resumed.set_step_count(adam.step_count());
  Matrix<float> copy = table;
  adam.step(table, ids, grads);
  resumed.step(copy, ids, grads);
  EXPECT_TRUE(same_bits(copy, table));
}

TEST(LazyAdam, AWarmStepAllocatesNothingWhateverItsIds) {
  Matrix<float> table = Matrix<float>::Zero(5000, 16);
  const auto grads = Random(5).matrix(5000, 16);
  LazyAdam<float> adam(5000, 16);
  ThreadExecutor threads(2);
  Keys ids(5000, 1);
  const auto step = [&] {
    if (adam.step_count() == 2) std::iota(ids.begin(), ids.end(), 0);
    adam.step(table, ids, grads, {.executor = &threads});
  };
  EXPECT_EQ(allocations_when_warm(step), 0);
}

TEST(LazyAdam, SubnormalsAreFlushedOnlyInsideAStep) {
  Matrix<float> table = Matrix<float>::Zero(1, 1);
  LazyAdam<float> adam(1, 1);
  adam.momentum()(0, 0) = std::numeric_limits<float>::min();
  adam.step(table, Keys{0}, column_of({0.F}));
  EXPECT_EQ(adam.momentum()(0, 0), 0);
  const volatile float least = std::numeric_limits<float>::min();
  EXPECT_GT(least / 2, 0);
}

TEST(LazyAdamStep, CallersSlotsAndMergedGradientsGiveTheBitsOfTheClass) {
  Random random(6);
  const AdamOptions options{.weight_decay = 0.1, .bias_correction = BiasCorrection::per_row};
  Matrix<float> table = random.matrix(30, 5), by_gradient = table, slots = Matrix<float>::Zero(30, 15);
  slots.leftCols(5) = table;
  Keys counts(30);
  const Keys padding{4, 9};
  LazyAdam<float> adam(30, 5, options);
  adam.set_padding_rows(padding);
  LazyAdam<float> copy = adam;
  for (std::int64_t step = 1; step <= 4; ++step) {
    const Keys ids = random_keys(random, 40, -1, 29);
    const auto grads = random.matrix(40, 5);
    SparseGradient<float> merged(5);
    merged.accumulate(ids, grads);
    adam.step(table, ids, grads);
    copy.step(by_gradient, merged);
    lazy_adam_step(slots.leftCols(5), slots.middleCols(5, 5), slots.rightCols(5), merged.ids(), merged.values(),
                   {step, options, counts, padding, true});
  }
  EXPECT_TRUE(same_bits(by_gradient, table));
  EXPECT_TRUE(same_bits(slots.leftCols(5), table));
  EXPECT_TRUE(same_bits(slots.rightCols(5), adam.velocity()));
}

TEST(LazyAdamStep, BadSlotsAreRefused) {
  Matrix<float> all = Matrix<float>::Zero(4, 3);
  const auto step = [&](MatrixView<float> velocity, const LazyAdamStep& rest) {
    lazy_adam_step(all.block(0, 0, 3, 1), all.block(0, 1, 3, 1), velocity, Keys{0}, column_of({1.F}), rest);
  };
  const MatrixView<float> good = all.block(0, 2, 3, 1);
  const Keys descending{2, 1};
  EXPECT_REFUSED("velocity overlaps momentum", step(all.block(1, 1, 3, 1), {.step = 1}));
  EXPECT_REFUSED("velocity is 2 x 1", step(all.block(0, 2, 2, 1), {.step = 1}));
  EXPECT_REFUSED("step is 0", step(good, {}));
  EXPECT_REFUSED("row_counts is required", step(good, {1, {.bias_correction = BiasCorrection::per_row}}));
  EXPECT_REFUSED("ascending", step(good, {.step = 1, .padding_rows = descending}));
  EXPECT_TRUE(all.isZero(0));
}

}  // namespace
}  // namespace trainkern::test
