#include <cmath>
#include <limits>

#include "support/contexts.hpp"
#include "support/plain_adam.hpp"
#include "trainkern/sparse.hpp"

namespace trainkern::test {
namespace {

ISA_SUITE(StochasticRounding);

/// A row after updates that each take `move` off every weight.
template <class T>
Matrix<T> after_updates(float start, double move, int updates, Index cols, const Context& context,
                        std::uint64_t seed = 0) {
  Matrix<T> table = Matrix<T>::Constant(1, cols, static_cast<T>(start));
  LazyAdam<T> adam(1, cols, {.learning_rate = move, .beta1 = 0, .beta2 = 0, .rounding_seed = seed});
  const Matrix<float> grads = Matrix<float>::Ones(1, cols);
  const Keys ids{0};
  for (int step = 0; step < updates; ++step) adam.step(table, ids, grads, context);
  return table;
}

/// Each update is a hundredth of `place`. A weight's steps are binomial, which gives the bound: 5 deviations.
template <class T>
void check_mean_move(float start, double place, int updates, const Context& context) {
  constexpr Index cols = 131;
  const double expected = after_updates<float>(start, place / 100, updates, 1, context)(0, 0);
  const double mean = converted<double>(after_updates<T>(start, place / 100, updates, cols, context)).mean();
  EXPECT_NEAR(expected, start - updates * place / 100, 0.01 * updates * place / 100);
  EXPECT_NEAR(mean, expected, 5 * place * std::sqrt(updates / 100.0 / cols));
}

TEST_P(StochasticRounding, TinyUpdatesMoveABfloat16TableAsTheyMoveAFloatOne) {
  check_mean_move<Eigen::bfloat16>(1.96875F, 0x1p-7, 10000, context());
}

TEST_P(StochasticRounding, HalfKeepsTheMeanWhenNegativeOrSubnormal) {
  check_mean_move<Eigen::half>(-1, 0x1p-10, 1000, context());
  check_mean_move<Eigen::half>(0x1p-22F, 0x1p-24, 1000, context());
}

TEST_P(StochasticRounding, TheNoiseIsPhiloxOfSeedRowStepAndColumn) {
  constexpr Index cols = 300;
  const auto row = after_updates<Eigen::bfloat16>(1.5F, 0x1p-9, 1, cols, context(), 77);
  for (Index c = 0; c < cols; ++c) {
    const auto column = static_cast<std::size_t>(c);
    const std::uint32_t word = detail::philox(77, 0, ((std::uint64_t{1} << 32) + column) / 8)[column % 8 / 2];
    const bool up = (word >> column % 2 * 16 & 0xFFFF) >= 0x4000;
    EXPECT_EQ(static_cast<float>(row(0, c)), up ? 1.5F : 1.5F - 0x1p-7F) << c;
  }
}

template <class T>
void check_exact_values_stay(const Context& context) {
  Matrix<T> table(1, 1 << 16);
  for (Index i = 0; i < table.size(); ++i) table(i) = Eigen::numext::bit_cast<T>(static_cast<std::uint16_t>(i));
  const Matrix<float> before = converted<float>(table);
  LazyAdam<T>(1, table.cols()).step(table, Keys{0}, Matrix<float>(Matrix<float>::Zero(1, table.cols())), context);
  const Matrix<float> after = converted<float>(table);
  for (Index i = 0; i < table.size(); ++i) {
    const float expected = std::fpclassify(before(i)) == FP_SUBNORMAL ? 0 : before(i);
    ASSERT_TRUE(std::isnan(expected) ? std::isnan(after(i)) : after(i) == expected) << i;
  }
}

TEST_P(StochasticRounding, EveryValueSurvivesAZeroUpdate) {
  check_exact_values_stay<Eigen::half>(context());
  check_exact_values_stay<Eigen::bfloat16>(context());
}

}  // namespace
}  // namespace trainkern::test
