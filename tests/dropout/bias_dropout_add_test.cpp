#include <limits>

#include "dropout/plain.hpp"
#include "support/allocations.hpp"
#include "support/errors.hpp"
#include "support/padded.hpp"

namespace trainkern::test {
namespace {

ISA_SUITE(BiasDropoutAdd);

constexpr Dropout tenth{.rate = 0.1, .key = {1, 2}};

template <class C>
C plain_dropout(C value, const Dropout& options, Index cols, Index r, Index c) {
  const volatile C scaled =
      value * static_cast<C>(options.training ? 1 / (1 - options.rate) : 1);  // never fused with a sum
  return plain_kept(options, cols, r, c) ? scaled : 0;
}

/// x and bias are of type X, and residual and out of type Y.
template <class X, class Y>
void expect_plain_results(const Context& context) {
  using C = Compute<X>;
  Random random(1);
  for (int trial = 0; trial < 80; ++trial) {
    SCOPED_TRACE(trial);
    const Index rows = random.between(0, trial % 8 == 0 ? 300 : 5),
                cols = random.between(0, trial % 2 == 0 ? 40 : 1100);
    const Dropout options = random_dropout(random, cols);
    const bool has_bias = random.chance(0.7), has_residual = random.chance(0.7);
    const Matrix<X> x = random.matrix<X>(rows, cols + 1), bias = random.matrix<X>(1, cols);
    const Matrix<Y> residual = random.matrix<Y>(rows, cols);
    Matrix<Y> out = nans<Y>(rows, cols + 2), expected = out;
    Matrix<X> d_x = nans<X>(rows, cols + 3), expected_d_x = d_x;
    Matrix<C> d_bias = random.matrix<C>(1, cols);
    Matrix<double> expected_d_bias = converted<double>(d_bias);
    for (Index i = 0; i < rows * cols; ++i) {
      const Index r = i / cols, c = i % cols;
      const C dropped =
          plain_dropout(static_cast<C>(x(r, c)) + (has_bias ? static_cast<C>(bias(c)) : 0), options, cols, r, c);
      expected(r, c) = static_cast<Y>(has_residual ? dropped + static_cast<C>(residual(i)) : dropped);
      const C gradient = plain_dropout(static_cast<C>(residual(i)), options, cols, r, c);
      expected_d_x(r, c) = static_cast<X>(gradient);
      expected_d_bias(c) += gradient;
    }
    bias_dropout_add(x.leftCols(cols), has_bias ? VectorView<const X>(bias) : VectorView<const X>(),
                     has_residual ? MatrixView<const Y>(residual) : MatrixView<const Y>(), out.leftCols(cols), options,
                     context);
    bias_dropout_add_backward(residual, d_x.leftCols(cols), d_bias, options, context);
    EXPECT_TRUE(same_bits(out, expected));
    EXPECT_TRUE(same_bits(d_x, expected_d_x));
    EXPECT_TRUE(close(d_bias, expected_d_bias, 8 * std::numeric_limits<C>::epsilon()));
  }
}

TEST_P(BiasDropoutAdd, HasTheBitsOfAPlainLoop) {
  expect_plain_results<float, float>(context());
  expect_plain_results<double, double>(context());

  expect_plain_results<Eigen::bfloat16, Eigen::bfloat16>(context());
  expect_plain_results<Eigen::bfloat16, float>(context());
}

TEST_P(BiasDropoutAdd, RoundsToHalfAsAPlainLoopDoes) { expect_plain_results<Eigen::half, Eigen::half>(context()); }

template <class T>
void expect_large_output_as_in_place(const Context& context) {
  constexpr Index cols = 1040;
  Index rows = 64;
  while (!detail::outruns_caches(2 * rows * cols * detail::size_of<T>)) rows += 64;
  Matrix<T> x = Random(2).matrix<T>(64, cols).replicate(rows / 64, 1), out = nans<T>(rows, cols), d_x = out;
  Matrix<float> d_bias = Matrix<float>::Zero(1, cols);
  dropout(x, out, tenth, context);
  bias_dropout_add_backward(x, d_x, d_bias, tenth, context);
  dropout(x, x, tenth, context);
  EXPECT_TRUE(same_bits(out, x));
  EXPECT_TRUE(same_bits(d_x, x));
}

TEST_P(BiasDropoutAdd, OutputsThatGoRoundTheCachesAreTheSame) {
  expect_large_output_as_in_place<float>(context());
  expect_large_output_as_in_place<Eigen::bfloat16>(context());
}

TEST_P(BiasDropoutAdd, ALargeBiasGradientIsTheSameWithoutThatOfX) {
  constexpr Index cols = 1001;
  Index rows = 64;
  while (!detail::outruns_caches(rows * cols * detail::size_of<float>)) rows += 64;
  const Matrix<float> d_out = Random(4).matrix(rows, cols);
  Matrix<float> d_x(rows, cols), with = Matrix<float>::Zero(1, cols), without = with;
  Dropout options = tenth;
  options.row_pitch = 1024;
  bias_dropout_add_backward(d_out, d_x, with, options, context());
  bias_dropout_add_backward(d_out, {}, without, options, context());
  EXPECT_TRUE(same_bits(without, with));
}

template <class T>
void expect_negative_zeros_to_stay(const Context& context) {
  const Matrix<T> x = Matrix<T>::Constant(2, 1100, T(-0.0F));
  Matrix<T> out = Matrix<T>::Ones(2, 1100);
  dropout(x, out, {}, context);
  EXPECT_TRUE(same_bits(out, x));
}

TEST_P(BiasDropoutAdd, AnAbsentBiasOrResidualKeepsTheSignOfZero) {
  expect_negative_zeros_to_stay<float>(context());
  expect_negative_zeros_to_stay<double>(context());
  expect_negative_zeros_to_stay<Eigen::half>(context());
  expect_negative_zeros_to_stay<Eigen::bfloat16>(context());
}

TEST_P(BiasDropoutAdd, BitsAreTheSameOnAnyNumberOfThreads) {
  Random random(3);
  for (const Index rows : {1, 40, 3001}) {
    const Matrix<float> x = random.matrix(rows, 200'003 / rows), bias = random.matrix(1, x.cols());
    const auto run = [&](Executor* executor) {
      Matrix<float> results(2 * rows + 1, x.cols());
      results.bottomRows(1) = bias;
      bias_dropout_add(x, bias, x, results.topRows(rows), tenth, context(executor));
      bias_dropout_add_backward(x, results.middleRows(rows, rows), results.bottomRows(1), tenth, context(executor));
      return results;
    };
    const Matrix<float> serial = run(nullptr);
    for (const int threads : {2, 3, 7}) {
      ThreadExecutor executor(threads);
      EXPECT_TRUE(same_bits(run(&executor), serial));
      EXPECT_GT(executor.runs(), 0);
    }
  }
}

TEST(DropoutThreads, MayOutnumberThePiecesOfARow) {
  Matrix<float> x = Matrix<float>::Ones(700, 4200), out(700, 4200);
  CrowdExecutor executor;
  dropout(x, out, tenth, {.executor = &executor});
  dropout(x, x, tenth);
  EXPECT_TRUE(same_bits(out, x));
}

TEST_P(BiasDropoutAdd, RateOneTenthKeepsNineTenthsAndScalesThem) {
  Matrix<float> x = Matrix<float>::Ones(100, 1000);
  dropout(x, x, tenth, context());
  const Index kept = std::count(x.data(), x.data() + x.size(), static_cast<float>(1 / 0.9));
  EXPECT_NEAR(static_cast<double>(kept), 90'000, 400);
  EXPECT_EQ(std::count(x.data(), x.data() + x.size(), 0.0F), x.size() - kept);
}

TEST_P(BiasDropoutAdd, RateOneLeavesTheResidualAndNoGradient) {
  Random random(4);
  const Matrix<float> x = random.matrix(3, 37), bias = random.matrix(1, 37), residual = random.matrix(3, 37);
  Matrix<float> out = nans(3, 37), d_x = out, d_bias = bias;
  bias_dropout_add(x, bias, residual, out, {1, {1, 2}}, context());
  bias_dropout_add_backward(x, d_x, d_bias, {1, {1, 2}}, context());
  EXPECT_TRUE(same_bits(out, residual));
  EXPECT_TRUE(d_x.isZero(0));
  EXPECT_TRUE(same_bits(d_bias, bias));
}

TEST_P(BiasDropoutAdd, DroppedInfinitiesLeaveTheResidual) {
  constexpr float inf = std::numeric_limits<float>::infinity();
  const Matrix<float> x = Matrix<float>::Constant(9, 37, inf), residual = Random(5).matrix(9, 37);
  Matrix<float> out(9, 37);
  dropout_add(x, residual, out, tenth, context());
  for (Index i = 0; i < out.size(); ++i) EXPECT_EQ(out(i), plain_kept(tenth, 37, i / 37, i % 37) ? inf : residual(i));
}

TEST_P(BiasDropoutAdd, AFloatResidualKeepsItsPrecisionBesideBfloat16) {
  const Matrix<Eigen::bfloat16> x = Matrix<Eigen::bfloat16>::Constant(1, 1, Eigen::bfloat16(0.5F));
  Matrix<float> residual = Matrix<float>::Constant(1, 1, 256);
  bias_dropout_add(x, {}, residual, residual, {}, context());
  EXPECT_EQ(residual(0), 256.5F);
}

TEST_P(BiasDropoutAdd, ShardsPutTogetherGiveTheWholeMask) {
  Matrix<float> whole = Random(6).matrix(10, 75), sharded = whole;
  Dropout options = tenth;
  options.offset = (Index{1} << 32) - 300;
  dropout(whole, whole, options, context());
  for (const Index r : {0, 5}) {
    for (const Index c : {0, 25, 50}) {
      auto shard = sharded.block(r, c, 5, 25);
      dropout(shard, shard, {options.rate, options.key, true, options.offset + r * 75 + c, 75}, context());
    }
  }
  EXPECT_TRUE(same_bits(sharded, whole));
}

TEST_P(BiasDropoutAdd, ASavedKeyGivesTheSameBitsAfterOtherDraws) {
  const Matrix<float> x = Random(7).matrix(9, 37);
  Matrix<float> first = x, other = x, again = x;
  SeedGenerator seeds(1);
  const RandomKey saved = seeds.next();
  dropout(x, first, {0.1, saved}, context());
  dropout(x, other, {0.1, seeds.next()}, context());
  bias_dropout_add_backward(again, again, {}, {0.1, saved}, context());
  EXPECT_FALSE(same_bits(other, first));
  EXPECT_TRUE(same_bits(again, first));
}

TEST_P(BiasDropoutAdd, TheBiasGradientOfManyRowsStaysAccurate) {
  const Matrix<float> d_out = Matrix<float>::Constant(200'000, 1, 0.1F);
  Matrix<float> d_bias = Matrix<float>::Zero(1, 1);
  add_column_sums(d_out, d_bias, context());
  EXPECT_NEAR(d_bias(0), 20'000, 20'000 * 2e-6);
}

TEST_P(BiasDropoutAdd, ColumnSumsAgreeWithAPlainLoopAtAnyWidth) {
  Random random(10);
  for (const Index cols : {1, 2, 3, 5, 8, 15, 17, 70, 2100}) {
    for (const Index rows : {0, 1, 7, 45, 301}) {
      const Matrix<float> d_out = random.matrix(rows, cols), before = random.matrix(1, cols, 20);
      Matrix<double> expected = converted<double>(before);
      for (Index i = 0; i < d_out.size(); ++i) expected(i % cols) += d_out(i);
      Matrix<float> together = before, apart = before;
      add_column_sums(d_out, together, context());
      Padded<float> with_gaps(d_out);
      add_column_sums(with_gaps.view(), apart, context());
      EXPECT_TRUE(close(together, expected, 2e-6)) << rows << " x " << cols;
      EXPECT_TRUE(close(apart, expected, 2e-6)) << rows << " x " << cols;
    }
  }
}

TEST_P(BiasDropoutAdd, ColumnSumsHaveTheSameBitsOnAnyNumberOfThreads) {
  const Matrix<float> d_out = Random(11).matrix(100'001, 3);
  const auto sums = [&](Executor* executor) {
    Matrix<float> d_bias = Matrix<float>::Zero(1, 3);
    add_column_sums(d_out, d_bias, context(executor));
    return d_bias;
  };
  for_several_thread_counts([&](Executor* executor) { EXPECT_TRUE(same_bits(sums(executor), sums(nullptr))); });
}

TEST_P(BiasDropoutAdd, DoesNotAllocate) {
  Matrix<float> x = Random(8).matrix(200, 300), bias = Random(9).matrix(1, 300);
  ThreadExecutor executor(2);
  const auto step = [&] {
    bias_dropout_add(x, bias, x, x, tenth, context(&executor));
    bias_dropout_add_backward(x, x, bias, tenth, context(&executor));
  };
  EXPECT_EQ(allocations_when_warm(step), 0);
}

TEST(DropoutInput, IsCheckedBeforeAnythingIsWritten) {
  Matrix<float> x = Random(10).matrix(4, 768), out = x, bias(1, 512), unsized;
  const Matrix<float> before = x;
  EXPECT_REFUSED("bias_dropout_add: bias has 512 elements, but x has 768 columns",
                 bias_dropout_add(x, bias, x, out, tenth));
  EXPECT_REFUSED("residual is 0 x 0, but must be 4 x 768", dropout_add(x, unsized, out, tenth));
  EXPECT_REFUSED("rate is 1.5", dropout(x, out, {1.5, {1, 2}}));
  EXPECT_REFUSED("rate is nan", dropout(x, out, {.rate = std::nan(""), .training = false}));
  EXPECT_REFUSED("needs a key", dropout(x, out, {.rate = 0.1}));
  EXPECT_REFUSED("offset is -1", dropout(x, out, {.offset = -1}));
  EXPECT_REFUSED("row_pitch is 767", dropout(x, out, {.row_pitch = 767}));
  EXPECT_REFUSED("overflows", dropout(x, out, {.row_pitch = Index{1} << 62}));
  EXPECT_REFUSED("out overlaps x", dropout(x.topRows(3), x.bottomRows(3), tenth));
  EXPECT_REFUSED("out overlaps bias", bias_dropout_add(x, out.row(3), x, out, tenth));
  EXPECT_REFUSED("d_bias overlaps d_out", bias_dropout_add_backward(x, out, x.row(0), tenth));
  EXPECT_REFUSED("d_bias has 512 elements", bias_dropout_add_backward(x, out, bias, tenth));
  EXPECT_REFUSED("not supported", dropout(x, out, tenth, {.isa = supported(Isa::neon) ? Isa::avx2 : Isa::neon}));
  EXPECT_TRUE(same_bits(x, before) && same_bits(out, before));
}

}  // namespace
}  // namespace trainkern::test
