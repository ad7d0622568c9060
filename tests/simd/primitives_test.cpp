#include <bit>
#include <cmath>
#include <limits>
#include <vector>

#include "kernels/simd.hpp"
#include "support/contexts.hpp"
#include "support/matrices.hpp"
#include "trainkern/simd/flush_subnormals.hpp"

namespace trainkern::test {
namespace {

ISA_SUITE(Primitives);

struct Activated {
  std::vector<float> sigmoids, tanhs;

  Activated(Isa isa, const std::vector<float>& x) : sigmoids(x.size()), tanhs(x.size()) {
    run_activations(isa, x.data(), sigmoids.data(), tanhs.data(), std::ssize(x));
  }
};

/// The normal numbers in a range: some of every binade, and more where the functions bend.
std::vector<float> sweep(float lowest, float highest) {
  std::vector<float> x;
  for (std::uint32_t bits = 0x00800000; bits < 0x7F800000;) {
    const auto magnitude = std::bit_cast<float>(bits);
    for (const float value : {magnitude, -magnitude}) {
      if (value >= lowest && value <= highest) x.push_back(value);
    }
    bits += magnitude > 0x1p-7F && magnitude < 96 ? 499 : 40009;
  }
  return x;
}

TEST_P(Primitives, TheExponentialKeepsToItsStatedError) {
  std::vector<float> x = sweep(std::numeric_limits<float>::lowest(), 0);
  x.insert(x.end(), {-std::numeric_limits<float>::infinity(), 0});
  std::vector<float> y(x.size());
  run_exponentials(GetParam(), x.data(), y.data(), std::ssize(x));
  for (std::size_t i = 0; i < x.size(); ++i) {
    const double expected = x[i] < -87 ? 0 : std::exp(static_cast<double>(x[i]));
    ASSERT_LE(std::abs(y[i] - expected), 2e-7 * expected) << x[i];
  }
  EXPECT_EQ(y.back(), 1);
}

TEST_P(Primitives, TheLogarithmKeepsToItsStatedError) {
  const std::vector<float> x = sweep(1e-37F, 1);
  std::vector<float> y(x.size());
  run_logarithms(GetParam(), x.data(), y.data(), std::ssize(x));
  for (std::size_t i = 0; i < x.size(); ++i)
    ASSERT_LE(std::abs(y[i] / std::log1p(static_cast<double>(x[i])) - 1), 3e-7) << x[i];
}

TEST_P(Primitives, ActivationsKeepToTheirStatedError) {
  const std::vector<float> x = sweep(std::numeric_limits<float>::lowest(), std::numeric_limits<float>::max());
  const Activated y(GetParam(), x);
  for (std::size_t i = 0; i < x.size(); ++i) {
    const double sigmoid = 1 / (1 + std::exp(-std::max<double>(x[i], -87))),
                 tanh = std::tanh(static_cast<double>(x[i]));
    ASSERT_LE(std::abs(y.sigmoids[i] / sigmoid - 1), 3e-7) << x[i];
    ASSERT_LE(std::abs(y.tanhs[i] / tanh - 1), 3e-7) << x[i];
  }
}

TEST_P(Primitives, ActivationsSaturateExactlyAndPassNanOn) {
  constexpr float inf = std::numeric_limits<float>::infinity();
  const Activated y(GetParam(), {0, 30, inf, -inf, std::nanf("")});
  EXPECT_EQ((std::vector(y.sigmoids.begin(), y.sigmoids.begin() + 3)), (std::vector<float>{0.5F, 1, 1}));
  EXPECT_EQ((std::vector(y.tanhs.begin(), y.tanhs.begin() + 4)), (std::vector<float>{0, 1, 1, -1}));
  EXPECT_NEAR(y.sigmoids[3], 0, 2e-38);
  EXPECT_TRUE(std::isnan(y.sigmoids[4]) && std::isnan(y.tanhs[4]));
}

template <class T>
void expect_conversions_of_eigen(Isa isa) {
  // Each 16-bit value, the ties next to it in either format, and the floats next to those.
  std::vector<float> wide;
  for (std::uint32_t high = 0; high < 0x10000; ++high) {
    for (const std::uint32_t low : {0x0U, 0xFFFU, 0x1000U, 0x1001U, 0x3000U, 0x7FFFU, 0x8000U, 0x8001U, 0xFFFFU})
      wide.push_back(std::bit_cast<float>(high << 16 | low));
  }
  wide.pop_back();  // leaves a partial vector
  std::vector<T> narrow(wide.size());
  std::vector<float> back(wide.size());
  run_conversions(isa, wide.data(), narrow.data(), back.data(), std::ssize(wide));
  for (std::size_t i = 0; i < wide.size(); ++i) {
    const auto expected = static_cast<float>(T(wide[i]));
    ASSERT_TRUE(std::isnan(wide[i]) ? std::isnan(back[i])
                                    : std::bit_cast<std::uint32_t>(back[i]) == std::bit_cast<std::uint32_t>(expected))
        << wide[i];
  }
}

TEST_P(Primitives, RoundsToHalfAsEigenDoes) { expect_conversions_of_eigen<Eigen::half>(GetParam()); }

TEST_P(Primitives, RoundsToBfloat16AsEigenDoes) { expect_conversions_of_eigen<Eigen::bfloat16>(GetParam()); }

TEST(FlushSubnormals, FlushesWhileItLivesAndRestoresWhatItFound) {
  if (compiled_isas().size() == 1) GTEST_SKIP() << "no way to flush on this platform";
  const auto flushes = [] {
    const volatile float smallest = std::numeric_limits<float>::min();
    const volatile float half = smallest / 2;
    return half == 0;
  };
  {
    const detail::FlushSubnormals outer;
    { const detail::FlushSubnormals inner; }
    EXPECT_TRUE(flushes());
  }
  EXPECT_FALSE(flushes());
}

}  // namespace
}  // namespace trainkern::test
