#include "plain.hpp"
#include "support/allocations.hpp"
#include "support/contexts.hpp"
#include "support/errors.hpp"
#include "support/padded.hpp"

namespace trainkern::test {
namespace {

ISA_SUITE(Norms);

struct NormResult {
  Matrix<double> out, d_x, d_gamma, d_beta;

  bool operator==(const NormResult&) const = default;
};

template <class T>
struct NormCase {
  using C = Compute<T>;
  Norm kind;
  double epsilon;
  bool is_affine;
  Matrix<T> x, d_out;
  Matrix<C> gamma, beta, d_before;

  NormCase(Random& random, Index rows, Index cols)
      : kind(random.pick({Norm::layer, Norm::rms})),
        epsilon(random.pick({1e-5, 0.1})),
        is_affine(random.chance(0.7)),
        x(random.matrix<T>(rows, cols, 3)),
        d_out(random.matrix<T>(rows, cols)),
        gamma(is_affine ? random.matrix<C>(1, cols) : Matrix<C>::Ones(1, cols)),
        beta(is_affine ? random.matrix<C>(1, cols) : Matrix<C>::Zero(1, cols)),
        d_before(random.matrix<C>(1, cols)) {}

  [[nodiscard]] NormOptions<C> options(Matrix<C>& d_gamma, Matrix<C>& d_beta) const {
    NormOptions<C> norm{.kind = kind, .epsilon = epsilon, .d_gamma = d_gamma, .d_beta = d_beta};
    if (is_affine) {
      norm.gamma = gamma;
      norm.beta = beta;
    }
    return norm;
  }

  /// In place.
  [[nodiscard]] NormResult tuned(const Context& context) const {
    Padded<T> out(x), d_x(d_out);
    Matrix<C> d_gamma = d_before, d_beta = d_before;
    normalize_backward(d_x.view(), out.view(), d_x.view(), options(d_gamma, d_beta), context);
    normalize(out.view(), out.view(), options(d_gamma, d_beta), context);
    return {.out = converted<double>(out.values()),
            .d_x = converted<double>(d_x.values()),
            .d_gamma = converted<double>(d_gamma),
            .d_beta = converted<double>(d_beta)};
  }

  [[nodiscard]] NormResult plain() const {
    using Row = Eigen::Array<double, 1, Eigen::Dynamic>;
    NormResult result{.out = converted<double>(x),
                      .d_x = converted<double>(d_out),
                      .d_gamma = converted<double>(d_before),
                      .d_beta = converted<double>(d_before)};
    const Row scale = converted<double>(gamma), shift = converted<double>(beta);
    const auto centred = [&](const Row& row) { return Row(row - (kind == Norm::layer ? row.mean() : 0)); };
    for (Index r = 0; r < x.rows(); ++r) {
      const Row offsets = centred(result.out.row(r)), d = result.d_x.row(r);
      const double deviation = std::sqrt(offsets.square().mean() + epsilon);
      const Row n = offsets / deviation, g = scale * d;
      result.out.row(r) = scale * n + shift;
      result.d_x.row(r) = (centred(g) - n * (g * n).mean()) / deviation;
      result.d_gamma.array() += d * n;
      result.d_beta.array() += d;
    }
    return result;
  }

  void expect_plain_result(const Context& context, double row_tolerance, double sum_tolerance) const {
    SCOPED_TRACE(testing::Message() << x.rows() << " x " << x.cols());
    const NormResult actual = tuned(context), expected = plain();
    EXPECT_TRUE(close(actual.out, expected.out, row_tolerance));
    EXPECT_TRUE(close(actual.d_x, expected.d_x, row_tolerance));
    EXPECT_TRUE(close(actual.d_gamma, expected.d_gamma, sum_tolerance));
    EXPECT_TRUE(close(actual.d_beta, expected.d_beta, sum_tolerance));
  }
};

template <class T>
void expect_plain_norms(const Context& context, double row_tolerance, double sum_tolerance) {
  Random random(1);
  for (int trial = 0; trial < 80; ++trial) {
    const Index rows = random.between(0, trial % 10 == 0 ? 300 : 20);
    const Index cols = trial % 20 == 1 ? 4300 + trial : random.between(3, 140);
    NormCase<T>(random, rows, cols).expect_plain_result(context, row_tolerance, sum_tolerance);
  }
}

TEST_P(Norms, AgreeWithThePlainTwin) {
  expect_plain_norms<float>(context(), 2e-6, 2e-6);
  expect_plain_norms<double>(context(), 1e-14, 1e-14);
  expect_plain_norms<Eigen::bfloat16>(context(), 0x1p-8, 2e-6);
}

TEST_P(Norms, ALargeMeanCostsNoPrecision) {
  Random random(2);
  NormCase<float> norm(random, 5, 1000);
  norm.kind = Norm::layer;
  norm.x.array() += 1e6F;
  norm.expect_plain_result(context(), 2e-6, 2e-6);
}

TEST_P(Norms, AConstantRowGivesBeta) {
  const Matrix<float> beta = Random(3).matrix(1, 37);
  Matrix<float> x = Matrix<float>::Constant(1, 37, 0.1F);
  normalize(x, x, {.beta = beta}, context());
  EXPECT_TRUE(close(x, beta, 1e-7));
}

TEST_P(Norms, HugeAlternatingRowsGiveOnes) {
  for (const Norm kind : {Norm::layer, Norm::rms}) {
    for (const float size : {2e19F, 3e38F, std::numeric_limits<float>::max()}) {
      Matrix<float> signs(1, 4);
      signs << 1, -1, 1, -1;
      Matrix<float> x = size * signs;
      normalize(x, x, {.kind = kind}, context());
      EXPECT_EQ(x, signs);
    }
  }
}

/// Powers of two that the arguments of an ordinary case are multiplied by.
struct NormScales {
  int x = 0, d_out = 0, gamma = 0;
};

template <class T>
Matrix<T> times_two_to(int exponent, const Matrix<T>& matrix) {
  Matrix<T> result = matrix;
  for (Index i = 0; i < result.size(); ++i)
    result(i) = static_cast<T>(std::ldexp(static_cast<Compute<T>>(matrix(i)), exponent));
  return result;
}

/// Without epsilon, scaling the arguments only scales the results. So the twin can work at an ordinary scale.
template <class T>
void expect_scaled_results(const Context& context, std::initializer_list<NormScales> all, double row_tolerance,
                           double sum_tolerance) {
  Random random(8);
  for (const NormScales& scales : all) {
    for (int trial = 0; trial < 8; ++trial) {
      SCOPED_TRACE(testing::Message() << scales.x << ", " << scales.d_out << ", " << scales.gamma << ": " << trial);
      NormCase<T> plain(random, 2, random.pick({5, 16, 77, 2100}));
      plain.epsilon = 0;
      plain.is_affine = true;
      plain.beta.setZero();
      plain.d_before.setZero();
      if (trial % 2 == 0) plain.x = plain.x.cwiseAbs();  // so that the sum overflows too

      NormCase<T> scaled = plain;
      scaled.x = times_two_to(scales.x, plain.x);
      scaled.d_out = times_two_to(scales.d_out, plain.d_out);
      scaled.gamma = times_two_to(scales.gamma, plain.gamma);
      plain.x = times_two_to(-scales.x, scaled.x);  // subnormals have lost bits
      const NormResult actual = scaled.tuned(context), expected = plain.plain();
      EXPECT_TRUE(close(times_two_to(-scales.gamma, actual.out), expected.out, row_tolerance));
      EXPECT_TRUE(close(times_two_to(scales.x - scales.d_out - scales.gamma, actual.d_x), expected.d_x, row_tolerance));
      EXPECT_TRUE(close(times_two_to(-scales.d_out, actual.d_gamma), expected.d_gamma, sum_tolerance));
      EXPECT_TRUE(close(times_two_to(-scales.d_out, actual.d_beta), expected.d_beta, sum_tolerance));
    }
  }
}

TEST_P(Norms, AreRightAtAnyFiniteScale) {
  const std::initializer_list<NormScales> of_float{{.x = 58},
                                                   {.x = 63},
                                                   {.x = 64},
                                                   {.x = 126, .d_out = 30},
                                                   {.x = 126, .d_out = 125},
                                                   {.x = 4, .d_out = 125},
                                                   {.x = 50, .d_out = 100, .gamma = 60},
                                                   {.x = -22},
                                                   {.x = -64},
                                                   {.x = -100},
                                                   {.x = -128, .d_out = -60},
                                                   {.x = -50, .d_out = -80, .gamma = -80}};
  expect_scaled_results<float>(context(), of_float, 2e-6, 2e-6);
  expect_scaled_results<float>(context(), {{.x = -143, .d_out = -60}}, 2e-6, 2e-6);
  expect_scaled_results<Eigen::bfloat16>(context(), of_float, 0x1p-8, 2e-6);
  expect_scaled_results<double>(context(),
                                {{.x = 510},
                                 {.x = 664},
                                 {.x = 1022, .d_out = 1021},
                                 {.x = 4, .d_out = 1021},
                                 {.x = 400, .d_out = 700, .gamma = 600},
                                 {.x = -520},
                                 {.x = -1060, .d_out = -500},
                                 {.x = -400, .d_out = -600, .gamma = -600}},
                                1e-14, 1e-14);
}

TEST_P(Norms, EpsilonCountsAtAnyScale) {
  Random random(9);
  for (const auto& [exponent, epsilon] :
       {std::pair{-100, 1e-60}, {-100, 1e-5}, {-100, 1e-40}, {100, 1e60}, {0, 1e50}}) {
    NormCase<float> norm(random, 3, 37);
    norm.x = times_two_to(exponent, norm.x);
    norm.epsilon = epsilon;
    norm.beta.setZero();
    norm.expect_plain_result(context(), 2e-6, 2e-6);
  }
}

template <class T>
void expect_constant_rows_to_give_zeros(const Context& context, std::initializer_list<T> values) {
  for (const T value : values) {
    for (const Index cols : {3, 37, 1000}) {
      Matrix<T> x = Matrix<T>::Constant(1, cols, value), d_x = Random(10).matrix<T>(1, cols);
      const Matrix<T> expected = (d_x.array() - d_x.mean()) / static_cast<T>(std::sqrt(1e-5));
      normalize_backward(d_x, x, d_x, {}, context);
      normalize(x, x, {}, context);
      EXPECT_LT(x.cwiseAbs().maxCoeff(), 1e-12) << value;
      EXPECT_TRUE(close(d_x, expected, 2e-4)) << value;
    }
  }
}

TEST_P(Norms, AConstantRowOfAnySizeHasNoVariance) {
  expect_constant_rows_to_give_zeros<float>(context(), {1e-44F, 1.1e4F, 1.1e6F, 1.1e15F, 1.1e25F, -3e38F});
  expect_constant_rows_to_give_zeros<double>(context(), {1e-320, 1.1e13, 1.1e30, 1.1e200, -1.7e308});
}

TEST_P(Norms, AnElementThatIsNotFiniteSpoilsItsRowAlone) {
  for (const float bad : {std::nanf(""), masked}) {
    Matrix<float> x = Random(11).matrix(2, 20), out = x, d_x = x;
    x(0, 3) = bad;
    normalize(x, out, {}, context());
    normalize_backward(d_x, x, d_x, {}, context());
    EXPECT_TRUE(std::isnan(out(0, 0)) && std::isnan(d_x(0, 0)));
    EXPECT_TRUE(std::isfinite(out(1, 0)) && std::isfinite(d_x(1, 0)));
  }
}

template <class T>
struct ResidualResult {
  Matrix<T> sum, out, d_x, d_residual;
  Matrix<float> d_bias, d_gamma, d_beta;
};

/// The norm's x is the branch.
template <class T>
struct ResidualCase {
  NormCase<T> norm;
  Matrix<T> bias, residual;
  Dropout dropout;

  ResidualCase(Random& random, Index rows, Index cols)
      : norm(random, rows, cols),
        bias(random.matrix<T>(1, cols)),
        residual(random.matrix<T>(rows, cols)),
        dropout{.rate = random.pick({0.0, 0.3}),
                .key = SeedGenerator(random.bits()).next(),
                .offset = random.between(0, 99),
                .row_pitch = cols + random.between(0, 9)} {}

  [[nodiscard]] ResidualResult<T> blank() const {
    const Matrix<T> rows = nans<T>(residual.rows(), residual.cols());
    return {rows, rows, rows, rows, norm.d_before, norm.d_before, norm.d_before};
  }

  [[nodiscard]] ResidualResult<T> separate(const Context& context) const {
    ResidualResult<T> r = blank();
    bias_dropout_add(norm.x, bias, residual, r.sum, dropout, context);
    normalize(r.sum, r.out, norm.options(r.d_gamma, r.d_beta), context);
    normalize_backward(norm.d_out, r.sum, r.d_residual, norm.options(r.d_gamma, r.d_beta), context);
    bias_dropout_add_backward(r.d_residual, r.d_x, r.d_bias, dropout, context);
    return r;
  }

  [[nodiscard]] ResidualResult<T> fused(const Context& context, bool in_place = false) const {
    ResidualResult<T> r = blank();
    const NormOptions<float> options = norm.options(r.d_gamma, r.d_beta);
    Padded<T> x(norm.x), other(residual), d_out(norm.d_out), sum(r.sum), out(r.out), d_x(r.d_x), d_residual(r.d_x);
    Padded<T>&to_sum = in_place ? x : sum, &to_out = in_place ? other : out;
    Padded<T>&to_d_x = in_place ? x : d_x, &to_d_residual = in_place ? d_out : d_residual;
    bias_dropout_add_norm(x.view(), bias, other.view(), to_sum.view(), to_out.view(), dropout, options, context);
    r.sum = to_sum.values();
    r.out = to_out.values();
    bias_dropout_add_norm_backward(d_out.view(), {}, to_sum.view(), to_d_x.view(), r.d_bias, to_d_residual.view(),
                                   dropout, options, context);
    r.d_x = to_d_x.values();
    r.d_residual = to_d_residual.values();
    return r;
  }
};

/// But for d_bias, whose sum has another order in the separate call.
template <class T>
void expect_same_bits(const ResidualResult<T>& actual, const ResidualResult<T>& expected, double bias_tolerance) {
  EXPECT_TRUE(same_bits(actual.sum, expected.sum));
  EXPECT_TRUE(same_bits(actual.out, expected.out));
  EXPECT_TRUE(same_bits(actual.d_x, expected.d_x));
  EXPECT_TRUE(same_bits(actual.d_residual, expected.d_residual));
  EXPECT_TRUE(same_bits(actual.d_gamma, expected.d_gamma));
  EXPECT_TRUE(same_bits(actual.d_beta, expected.d_beta));
  EXPECT_TRUE(close(actual.d_bias, expected.d_bias, bias_tolerance));
}

template <class T>
void expect_separate_calls(const Context& context) {
  Random random(4);
  for (int trial = 0; trial < 40; ++trial) {
    const Index rows = random.between(0, 70), cols = trial == 7 ? 2500 : random.between(1, 140);
    SCOPED_TRACE(testing::Message() << rows << " x " << cols);
    ResidualCase<T> block(random, rows, cols);
    for (Index i = 0; trial % 3 == 0 && i < block.residual.size(); ++i) {
      if (i / cols % 3 == 0) block.residual(i) *= static_cast<T>(1e37F);
      if (i / cols % 5 == 0) block.norm.d_out(i) *= static_cast<T>(1e30F);
    }
    expect_same_bits(block.fused(context, trial % 2 == 0), block.separate(context), 2e-6);
  }
}

TEST_P(Norms, TheFusionHasTheBitsOfTheSeparateCalls) {
  expect_separate_calls<float>(context());
  expect_separate_calls<Eigen::bfloat16>(context());
}

TEST_P(Norms, TheFusionNeedsNoSumForInferenceAndAddsTheSumsGradient) {
  Random random(5);
  const ResidualCase<float> block(random, 9, 37);
  const ResidualResult<float> expected = block.separate(context());
  ResidualResult<float> r = block.blank();
  const NormOptions<float> options = block.norm.options(r.d_gamma, r.d_beta);
  bias_dropout_add_norm(block.norm.x, block.bias, block.residual, {}, r.out, block.dropout, options, context());
  EXPECT_TRUE(same_bits(r.out, expected.out));

  const Matrix<float> d_sum = random.matrix(9, 37);
  Matrix<float> both = expected.d_residual + d_sum;
  bias_dropout_add_norm_backward(block.norm.d_out, d_sum, expected.sum, r.d_x, {}, r.d_residual, block.dropout, options,
                                 context());
  EXPECT_TRUE(close(r.d_residual, both, 2e-7));
  bias_dropout_add_backward(both, both, {}, block.dropout);
  EXPECT_TRUE(close(r.d_x, both, 2e-7));
}

TEST_P(Norms, TheSumsGradientIsAddedToAHugeRowToo) {
  Random random(12);
  const Matrix<float> sum = random.matrix(2, 37, 1e30), d_out = random.matrix(2, 37, 1e30),
                      d_sum = random.matrix(2, 37);
  Matrix<float> alone = nans(2, 37), both = d_sum;
  normalize_backward(d_out, sum, alone, {}, context());
  bias_dropout_add_norm_backward(d_out, both, sum, {}, {}, both, {}, {}, context());
  EXPECT_TRUE(close(both, Matrix<float>(alone + d_sum), 2e-7));
}

TEST_P(Norms, BitsAreTheSameOnAnyNumberOfThreads) {
  Random random(6);
  const ResidualCase<float> block(random, 701, 133);
  const ResidualResult<float> serial = block.fused(context());
  const NormResult alone = block.norm.tuned(context());
  for_several_thread_counts([&](Executor* executor) {
    expect_same_bits(block.fused(context(executor)), serial, 0);
    EXPECT_TRUE(block.norm.tuned(context(executor)) == alone);
  });
}

TEST(NormInput, IsCheckedBeforeAnythingIsWritten) {
  const Matrix<float> before = Random(7).matrix(3, 4), short_row(1, 3);
  Matrix<float> x = before, y = before, z = before;
  EXPECT_REFUSED("normalize: gamma has 3 elements", normalize(x, x, {.gamma = short_row}));
  EXPECT_REFUSED("epsilon is -1", normalize(x, x, {.epsilon = -1}));
  EXPECT_REFUSED("out is 2 x 4", normalize(x, y.topRows(2)));
  EXPECT_REFUSED("d_gamma overlaps", normalize_backward(x, y, z, {.d_gamma = y.row(0)}));
  EXPECT_REFUSED("bias_dropout_add_norm: bias has 3 elements", bias_dropout_add_norm(x, short_row, y, x, y, {}));
  EXPECT_REFUSED("overlaps", bias_dropout_add_norm(x, {}, y, z, z, {}));
  EXPECT_REFUSED("needs a key", bias_dropout_add_norm(x, {}, y, x, y, {.rate = 0.5}));
  EXPECT_REFUSED("needs a key", bias_dropout_add_norm_backward(x, {}, y, y, {}, x, {.rate = 0.5}));
  EXPECT_REFUSED("overlaps", bias_dropout_add_norm_backward(x, {}, y, x, {}, x, {}));
  EXPECT_TRUE(x == before && y == before && z == before);
}

}  // namespace
}  // namespace trainkern::test
