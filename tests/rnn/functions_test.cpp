// The accuracy of the functions in a cell's equations, through a cell that applies one to its input.

#include <limits>

#include "rnn/problem.hpp"

namespace trainkern::test {
namespace {

using CellFunction = CellValue (*)(const CellValue&);

template <class T>
std::vector<T> applied(CellFunction function, std::vector<T> x, const Context& context) {
  const Index size = std::ssize(x);
  RecurrentCell<T> cell([function](CellBuilder& own) { own.output(function(own.input())); }, size, 1);
  std::vector<T> y(x.size());
  cell.set_weights(std::span<const NamedWeight<T>>(), context);
  cell.forward({.x = {x.data(), 1, 1, size, size, size}, .y = {y.data(), 1, 1, size, size, size}}, context);
  return y;
}

/// Over [low, high], or over the exponentials of that.
struct Sweep {
  CellFunction function;
  long double (*exact)(long double);
  double low, high, bound;
  bool is_logarithmic = false;

  template <class T>
  void expect_within_bound(const Context& context) const {
    std::vector<T> x;
    for (int i = 0; i <= 20'000; ++i) {
      const double place = low + (high - low) * i / 20'000;
      x.push_back(static_cast<T>(is_logarithmic ? std::exp(place) : place));
    }
    const std::vector<T> y = applied(function, x, context);
    const T flushed = std::numeric_limits<T>::min();  // cells take a subnormal term for zero
    for (std::size_t i = 0; i < x.size(); ++i)
      ASSERT_LE(std::abs(y[i] - exact(x[i])), bound * std::abs(exact(x[i])) + flushed) << "at " << x[i];
  }
};

long double exact_exp(long double x) { return std::exp(x); }
long double exact_log(long double x) { return std::log(x); }
long double exact_tanh(long double x) { return std::tanh(x); }
long double exact_sigmoid(long double x) { return 1 / (1 + std::exp(-x)); }
long double exact_softplus(long double x) { return std::log1p(std::exp(x)); }

ISA_SUITE(CellFunctions);

TEST_P(CellFunctions, HaveTheirStatedErrorInFloat) {
  for (const Sweep& sweep : {Sweep{exp, exact_exp, -87, 88.72, 3e-7}, Sweep{log, exact_log, -87, 88, 4e-7, true},
                             Sweep{log, exact_log, 0.5, 2, 4e-7}, Sweep{softplus, exact_softplus, -86, 100, 6e-7}})
    sweep.expect_within_bound<float>(context());
}

TEST_P(CellFunctions, HaveTheirStatedErrorInDouble) {
  for (const Sweep& sweep :
       {Sweep{exp, exact_exp, -708, 709.78, 1e-15}, Sweep{tanh, exact_tanh, -25, 25, 1e-15},
        Sweep{tanh, exact_tanh, -600, 0, 1e-15, true}, Sweep{sigmoid, exact_sigmoid, -707, 50, 1e-15},
        Sweep{softplus, exact_softplus, -700, 700, 1e-15}})
    sweep.expect_within_bound<double>(context());
}

template <class T>
void expect_special_values(const Context& context) {
  const T infinity = std::numeric_limits<T>::infinity(), nan = std::numeric_limits<T>::quiet_NaN();
  EXPECT_EQ(applied<T>(exp, {-infinity, -800, 0, 800, infinity}, context),
            (std::vector<T>{0, 0, 1, infinity, infinity}));
  EXPECT_EQ(applied<T>(log, {0, 1, infinity}, context), (std::vector<T>{-infinity, 0, infinity}));
  EXPECT_EQ(applied<T>(softplus, {-infinity, 1000, infinity}, context), (std::vector<T>{0, 1000, infinity}));
  EXPECT_EQ(applied<T>(tanh, {-infinity, infinity}, context), (std::vector<T>{-1, 1}));
  EXPECT_TRUE(std::isnan(applied<T>(log, {-1}, context)[0]));
  const CellFunction max_with_it = [](const CellValue& a) { return max(sigmoid(a.columns(1, 1)), a); };
  const CellFunction min_with_it = [](const CellValue& a) { return min(sigmoid(a.columns(1, 1)), a); };
  for (const CellFunction function : std::initializer_list<CellFunction>{exp, log, sqrt, softplus, tanh, sigmoid, relu,
                                                                         hard_sigmoid, max_with_it, min_with_it})
    EXPECT_TRUE(std::isnan(applied<T>(function, {nan, 1}, context)[0]));
}

TEST_P(CellFunctions, ReachTheirLimitsAndPassNanOn) {
  expect_special_values<float>(context());
  expect_special_values<double>(context());
}

TEST_P(CellFunctions, ANormIsRightAtAnyScale) {
  const CellFunction norm = [](const CellValue& a) { return normalize(a); };
  EXPECT_EQ(applied<float>(norm, {2e19F, -2e19F, 2e19F, -2e19F}, context()), (std::vector<float>{1, -1, 1, -1}));
}

}  // namespace
}  // namespace trainkern::test
