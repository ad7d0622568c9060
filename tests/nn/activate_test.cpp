#include <cmath>
#include <limits>

#include "plain.hpp"
#include "stored_case.hpp"
#include "support/contexts.hpp"
#include "support/errors.hpp"
#include "support/padded.hpp"
#include "support/plain_activation.hpp"

namespace trainkern::test {
namespace {

ISA_SUITE(Activate);

template <class T>
void expect_torch_activations(const Context& context) {
  for (const auto& [name, activation] : torch_activations) {
    const auto stored = dense_case<T>(name);
    Matrix<T> out = stored["x"], d_x = stored["d_out"];
    activate_backward(activation, out, d_x, d_x, context);
    activate(activation, out, out, context);
    stored.expect("out", out);
    stored.expect("d_x", d_x);
    if (detail::is_self_gated(activation)) continue;
    activate_backward_from_output(activation, out, stored["d_out"], out, context);
    stored.expect("d_x", out);
  }
}

TEST_P(Activate, MatchesPyTorch) {
  expect_torch_activations<float>(context());
  expect_torch_activations<double>(context());
}

TEST_P(Activate, MatchesThePlainTwinAtOddSizesAndStrides) {
  Random random(1);
  for (int trial = 0; trial < 80; ++trial) {
    const Activation activation = all_activations[trial % 8];
    const Index rows = random.between(0, 9), cols = random.between(1, 70);
    Padded<float> x(random.matrix(rows, cols, 6)), d_out(random.matrix(rows, cols)), out(rows, cols), d_x(rows, cols);
    activate(activation, x.view(), out.view(), context());
    activate_backward(activation, x.view(), d_out.view(), d_x.view(), context());
    Matrix<double> values(rows, cols), gradients(rows, cols);
    for (Index i = 0; i < values.size(); ++i) {
      const double input = x.view()(i / cols, i % cols);
      values(i) = plain_activation(activation, input);
      gradients(i) = plain_slope(activation, input) * d_out.view()(i / cols, i % cols);
    }
    EXPECT_TRUE(close_at_scale(out.values(), values, 4e-7, 1)) << "trial " << trial;
    EXPECT_TRUE(close_at_scale(d_x.values(), gradients, 1e-6, 1)) << "trial " << trial;
  }
}

TEST_P(Activate, GeluAndSiluKeepToTheirStatedError) {
  Matrix<float> x(1, 20'000), out(1, x.cols()), slopes(1, x.cols());
  for (Index i = 0; i < x.cols(); ++i) {
    const double place = static_cast<double>(i) / 1000 - 10;
    x(i) = static_cast<float>(i % 8 == 0 ? std::copysign(std::exp(17 * std::abs(place) - 82), place) : 2 * place);
  }
  for (const Activation activation : {Activation::gelu, Activation::gelu_tanh, Activation::silu}) {
    activate(activation, x, out, context());
    activate_backward(activation, x, slopes.setOnes(), slopes, context());
    for (Index i = 0; i < x.cols(); ++i) {
      ASSERT_LE(std::abs(out(i) - plain_activation<double>(activation, x(i))), 3e-7 * std::abs(x(i))) << x(i);
      ASSERT_LE(std::abs(slopes(i) - plain_slope(activation, x(i))), 4e-7) << x(i);
    }
  }
}

TEST_P(Activate, GeluAndSiluHaveTheirLimitsAndPassNanOn) {
  constexpr float inf = std::numeric_limits<float>::infinity();
  const Matrix<float> x{{-inf, -3e38F, 3e38F, inf, std::nanf("")}};
  for (const Activation activation : {Activation::gelu, Activation::gelu_tanh, Activation::silu}) {
    Matrix<float> out(1, 5), slopes = Matrix<float>::Ones(1, 5);
    activate(activation, x, out, context());
    activate_backward(activation, x, slopes, slopes, context());
    EXPECT_EQ(Matrix<float>(out.leftCols(4)), (Matrix<float>{{0, 0, 3e38F, inf}}));
    EXPECT_EQ(Matrix<float>(slopes.leftCols(4)), (Matrix<float>{{0, 0, 1, 1}}));
    EXPECT_TRUE(std::isnan(out(4)) && std::isnan(slopes(4)));
  }
}

TEST_P(Activate, RoundsSixteenBitsOnce) {
  const Matrix<Eigen::bfloat16> x = Random(2).matrix<Eigen::bfloat16>(3, 21, 4);
  Matrix<Eigen::bfloat16> out(3, 21);
  Matrix<float> wide = converted<float>(x);
  activate(Activation::gelu, x, out, context());
  activate(Activation::gelu, wide, wide, context());
  EXPECT_TRUE(same_bits(out, converted<Eigen::bfloat16>(wide)));
}

TEST_P(Activate, BitsAreTheSameOnAnyNumberOfThreads) {
  for (const Index rows : {2, 301}) {
    const Matrix<float> x = Random(3).matrix(rows, 70'003 / rows, 5);
    for (const Activation activation : {Activation::gelu, Activation::silu, Activation::tanh}) {
      const auto results = [&](Executor* executor) {
        Matrix<float> both(2 * rows, x.cols());
        activate(activation, x, both.topRows(rows), context(executor));
        activate_backward(activation, x, x, both.bottomRows(rows), context(executor));
        return both;
      };
      const Matrix<float> serial = results(nullptr);
      for_several_thread_counts([&](Executor* executor) { EXPECT_TRUE(same_bits(results(executor), serial)); });
    }
  }
}

TEST(ActivationsInCells, AreComputedOrRefused) {
  EXPECT_REFUSED("use Activation::gelu_tanh", Gru<float>(1, 1, SeedGenerator(1), {.activation = Activation::gelu}));
  for (const Activation activation : {Activation::gelu_tanh, Activation::silu}) {
    // The update gate is a half, so one step from zeros gives half the activation.
    Gru<float> gru(1, 1, SeedGenerator(1), {.activation = activation});
    gru.kernel().edit().eigen() = Matrix<float>{{0, 0, 1}};
    const Matrix<float> x = Random(4).matrix(9, 1, 4), d_y = Matrix<float>::Constant(9, 1, 2);
    Matrix<float> y(9, 1), d_x(9, 1);
    gru.forward({.x = time_major(x, 9), .y = time_major(y, 9)});
    gru.backward({.d_y = time_major(d_y, 9), .d_x = time_major(d_x, 9)});
    for (Index i = 0; i < 9; ++i) {
      EXPECT_NEAR(2 * y(i), plain_activation<double>(activation, x(i)), 2e-6);
      EXPECT_NEAR(d_x(i), plain_slope(activation, x(i)), 2e-6);
    }
  }
}

TEST(ActivateChecks, RefuseBadArguments) {
  Matrix<float> x = Matrix<float>::Zero(3, 4), other(3, 5);
  EXPECT_REFUSED("activate: out is 3 x 5, but must be 3 x 4", activate(Activation::relu, x, other));
  EXPECT_REFUSED("same view or apart", activate(Activation::relu, other.leftCols(4), other.rightCols(4)));
  EXPECT_REFUSED("d_out is 3 x 5", activate_backward(Activation::relu, x, other, x));
  EXPECT_REFUSED("call activate_backward", activate_backward_from_output(Activation::silu, x, x, x));
}

}  // namespace
}  // namespace trainkern::test
