#include "trainkern/matmul.hpp"
#include "support/plain_activation.hpp"

#include <array>
#include <utility>

#include "kernels/matmul.hpp"
#include "support/allocations.hpp"
#include "support/contexts.hpp"
#include "support/errors.hpp"
#include "support/padded.hpp"
#include "trainkern/matmul/packed_matrix.hpp"

namespace trainkern::test {
namespace {

ISA_SUITE(Matmul);

template <class T>
struct ProductCase {
  MatmulOptions options;
  Matrix<T> a, b, before, bias;

  ProductCase(Random& random, Index rows, Index depth, Index cols)
      : options{random.chance(0.5), random.chance(0.5), random.chance(0.5)} {
    a = options.transpose_a ? random.matrix<T>(depth, rows) : random.matrix<T>(rows, depth);
    b = options.transpose_b ? random.matrix<T>(cols, depth) : random.matrix<T>(depth, cols);
    before = options.accumulate ? random.matrix<T>(rows, cols) : nans<T>(rows, cols);
    if (random.chance(0.5)) bias = random.matrix<T>(1, cols);
  }

  [[nodiscard]] Matrix<T> tuned(const Context& context, bool packs = false) const {
    Padded<T> left(a), right(b), out(before);
    MatmulOptions all = options;
    if (bias.rows() > 0) all.bias = bias;
    if (packs) {
      const PackedMatrix<T> packed(right.view(), {.transpose = std::exchange(all.transpose_b, false)}, context);
      matmul(left.view(), packed, out.view(), all, context);
    } else {
      matmul(left.view(), right.view(), out.view(), all, context);
    }
    return out.values();
  }

  /// With no gaps between rows.
  [[nodiscard]] Matrix<T> contiguous(const Context& context) const {
    Matrix<T> out = before;
    MatmulOptions all = options;
    if (bias.rows() > 0) all.bias = bias;
    matmul(a, b, out, all, context);
    return out;
  }

  [[nodiscard]] Matrix<double> plain() const {
    Matrix<double> out = converted<double>(before);
    for (Index i = 0; i < out.size(); ++i) {
      const Index r = i / out.cols(), c = i % out.cols();
      double sum = options.accumulate ? out(i) : 0;
      for (Index k = 0; k < (options.transpose_a ? a.rows() : a.cols()); ++k)
        sum += static_cast<double>(options.transpose_a ? a(k, r) : a(r, k)) * (options.transpose_b ? b(c, k) : b(k, c));
      out(i) = bias.rows() > 0 ? sum + bias(c) : sum;
    }
    return out;
  }
};

template <class T>
void expect_plain_products(const Context& context, double tolerance) {
  Random random(1);
  const auto check = [&](Index rows, Index depth, Index cols) {
    SCOPED_TRACE(testing::Message() << rows << " x " << depth << " x " << cols);
    const ProductCase<T> product(random, rows, depth, cols);
    const Matrix<double> expected = product.plain();
    EXPECT_TRUE(close(product.tuned(context), expected, tolerance));
    EXPECT_TRUE(close(product.tuned(context, true), expected, tolerance));
  };
  for (Index rows = 0; rows <= 14; ++rows) {
    for (int trial = 0; trial < 20; ++trial) {
      const Index depth = random.between(0, 20);
      check(rows, depth, random.between(0, 270));
    }
  }
  for (int trial = 0; trial < 4; ++trial) {
    check(7, 1201, 37);
    check(11, 801, 70);
    check(1301, 5, 19);
    check(3, 380, 700);
    check(1, 6500, 21);
    check(1, 9, 4500);
  }
}

TEST_P(Matmul, FloatAgreesWithAPlainLoop) { expect_plain_products<float>(context(), 2e-6); }

TEST_P(Matmul, DoubleAgreesWithAPlainLoop) { expect_plain_products<double>(context(), 1e-14); }

template <class T>
void expect_plain_thin_products(const Context& context, double tolerance) {
  Random random(7);
  const auto check = [&](Index rows, Index depth, Index cols) {
    SCOPED_TRACE(testing::Message() << rows << " x " << depth << " x " << cols);
    ProductCase<T> product(random, rows, depth, cols);
    const Matrix<double> expected = product.plain();
    EXPECT_TRUE(close(product.tuned(context), expected, tolerance));
    EXPECT_TRUE(close(product.tuned(context, true), expected, tolerance));
    const Matrix<T> linear_out = product.contiguous(context);
    EXPECT_TRUE(close(linear_out, expected, tolerance));
    product.options.activation = Activation::relu;
    const Matrix<T> rectified = linear_out.cwiseMax(T{0});
    EXPECT_TRUE(close(product.contiguous(context), rectified, 0));
  };
  for (Index few = 1; few <= 9; ++few) {
    for (int trial = 0; trial < 6; ++trial) {
      const Index rows = random.between(20, 600);
      check(rows, random.between(1, 45), few);
      const Index other_rows = random.between(9, 140);
      check(other_rows, few, random.between(2, 70));
    }
    check(random.between(17, 40), 9001, few);
    check(11, few, random.between(513, 1100));
  }
  for (int trial = 0; trial < 6; ++trial) {
    check(300, 1300, 7);
    check(5003, 3, 7);
  }
}

TEST_P(Matmul, FewColumnsAndLittleDepthAgreeWithAPlainLoop) {
  expect_plain_thin_products<float>(context(), 2e-6);
  expect_plain_thin_products<double>(context(), 2e-14);
}

TEST_P(Matmul, ALongSumOfFewColumnsKeepsItsAccuracy) {
  constexpr Index depth = 1'000'000;
  const Matrix<float> a = Matrix<float>::Constant(depth, 3, 0.1F), b = Matrix<float>::Ones(depth, 1);
  Matrix<float> out(3, 1);
  matmul(a, b, out, {.transpose_a = true}, context());
  for (Index r = 0; r < 3; ++r) EXPECT_NEAR(out(r, 0) / (depth * double{0.1F}), 1, 5e-6);
}

TEST_P(Matmul, ARowOfFewColumnsHasTheSameBitsInAnyBatch) {
  Random random(8);
  for (const Index cols : {1, 2, 7}) {
    const Matrix<float> a = random.matrix(300, 37), b = random.matrix(37, cols);
    Matrix<float> all(300, cols), one(1, cols);
    matmul(a, b, all, {}, context());
    for (const Index r : {0, 13, 299}) {
      matmul(a.middleRows(r, 1), b, one, {}, context());
      EXPECT_TRUE(same_bits(one, all.middleRows(r, 1)));
    }
  }
}

template <class T>
void expect_plain_activations(const Context& context, double tolerance) {
  Random random(5);
  using enum Activation;
  for (int trial = 0; trial < 100; ++trial) {
    const Index rows = random.between(1, 20), depth = random.pick<Index>({0, 3, 30, 400});
    ProductCase<T> product(random, rows, depth, random.between(1, 90));
    const Matrix<T> linear_out = product.tuned(context, trial % 2 == 0);
    product.options.activation = random.pick({tanh, sigmoid, relu, hard_sigmoid, gelu, gelu_tanh, silu});
    const Matrix<double> expected = converted<double>(linear_out).unaryExpr([&](double x) {
      return plain_activation(product.options.activation, x);
    });
    EXPECT_TRUE(close(product.tuned(context, trial % 2 == 0), expected, tolerance)) << "trial " << trial;
  }
}

TEST_P(Matmul, TheActivationComesOnceAndLast) {
  expect_plain_activations<float>(context(), 4e-7);
  expect_plain_activations<double>(context(), 1e-15);
}

TEST_P(Matmul, BitsAreTheSameOnAnyNumberOfThreads) {
  Random random(2);
  using Shape = std::array<Index, 3>;
  for (const Shape& shape :
       {Shape{141, 401, 139}, Shape{2, 1300, 1301}, Shape{1, 300, 2101}, Shape{1500, 800, 3}, Shape{9, 60000, 7},
        Shape{21, 30001, 1}, Shape{30001, 21, 1}, Shape{9001, 2, 21}, Shape{131, 3, 1301}}) {
    const ProductCase<float> product(random, shape[0], shape[1], shape[2]);
    const Matrix<float> serial = product.tuned(context()), packed = product.tuned(context(), true);
    for_several_thread_counts([&](Executor* executor) {
      EXPECT_TRUE(same_bits(product.tuned(context(executor)), serial));
      EXPECT_TRUE(same_bits(product.tuned(context(executor), true), packed));
    });
  }
}

TEST_P(Matmul, DoesNotAllocateWithAWarmWorkspace) {
  Random random(3);
  const Matrix<float> a = random.matrix(130, 130);
  Matrix<float> out(130, 130);
  ThreadExecutor executor(2);
  Workspace workspace;
  EXPECT_EQ(allocations_when_warm([&] { matmul(a, a, out, {.transpose_a = true}, context(&executor, &workspace)); }),
            0);
}

TEST_P(Matmul, FewRowsAndPackedOperandsNeedNoWorkspace) {
  const Matrix<float> a = Random(3).matrix(130, 130);
  Matrix<float> out(130, 130);
  PackedMatrix<float> packed;
  const auto products = [&] {
    matmul(a.topRows(8), a, out.topRows(8), {}, context());
    matmul(a.topRows(8), a, out.topRows(8), {.transpose_b = true}, context());
    packed.pack(a, {}, context());
    matmul(a, packed, out, {}, context());
    matmul(a, a.leftCols(3), out.leftCols(3), {.transpose_a = true}, context());
  };
  EXPECT_EQ(allocations_when_warm(products), 0);
}

TEST(MatmulInput, IsCheckedBeforeAnythingIsWritten) {
  Random random(4);
  Matrix<float> a = random.matrix(3, 4), square = random.matrix(4, 4), unsized, out = random.matrix(3, 4);
  const Matrix<float> before = out;
  const std::array<float, 3> short_bias{};
  const std::array<double, 4> double_bias{};
  EXPECT_REFUSED("matmul: b has 3 rows, but a has 4 columns", matmul(a, a, out));
  EXPECT_REFUSED("out is 3 x 4, but must be 3 x 3", matmul(a, a, out, {.transpose_b = true}));
  EXPECT_REFUSED("out is 0 x 0", matmul(a, square, unsized));
  EXPECT_REFUSED("out overlaps a", matmul(out, square, out));
  EXPECT_REFUSED("b is required", matmul(a, MatrixView<float>(), out));
  EXPECT_REFUSED("bias has 3 elements", matmul(a, square, out, {.bias = short_bias}));
  EXPECT_REFUSED("bias has another scalar type", matmul(a, square, out, {.bias = double_bias}));
  EXPECT_REFUSED("out overlaps bias", matmul(a, square, out, {.bias = out.row(1)}));
  EXPECT_REFUSED("b has 3 rows", matmul(a, PackedMatrix<float>(a), out));
  EXPECT_REFUSED("transpose it as it is packed", matmul(a, PackedMatrix<float>(square), out, {.transpose_b = true}));
  EXPECT_TRUE(same_bits(out, before));
}

TEST(PackedMatrix, IsACopyThatIsBoundToItsInstructionSet) {
  const Matrix<float> identity = Matrix<float>::Identity(4, 4), original = Random(6).matrix(4, 5);
  const Context portable{.isa = Isa::portable};
  Matrix<float> b = original, out(4, 5);
  const PackedMatrix<float> packed(b, {}, portable);
  b.setZero();
  matmul(identity, packed, out, {}, portable);
  EXPECT_TRUE(same_bits(out, original));
  if (best_isa() == Isa::portable) GTEST_SKIP() << "this CPU has one instruction set";
  EXPECT_REFUSED("b was packed for portable", matmul(identity, packed, out));
}

}  // namespace
}  // namespace trainkern::test
