#include "trainkern/matmul.hpp"

#include <array>

#include "support/allocations.hpp"
#include "support/contexts.hpp"
#include "support/errors.hpp"
#include "support/matrices.hpp"

namespace trainkern::test {
namespace {

ISA_SUITE(Matmul);

/// Operands as the left columns of wider matrices, whose other columns are NaN.
template <class T>
struct ProductCase {
  static constexpr Index margin = 3;
  MatmulOptions options;
  Matrix<T> a, b, before;

  ProductCase(Random& random, Index rows, Index depth, Index cols)
      : options{random.chance(0.5), random.chance(0.5), random.chance(0.5)} {
    a = options.transpose_a ? padded(random, depth, rows) : padded(random, rows, depth);
    b = options.transpose_b ? padded(random, cols, depth) : padded(random, depth, cols);
    before = options.accumulate ? padded(random, rows, cols) : nans<T>(rows, cols + margin);
  }

  static Matrix<T> padded(Random& random, Index rows, Index cols) {
    Matrix<T> matrix = random.matrix<T>(rows, cols + margin);
    for (Index r = 0; r < rows; ++r) std::fill_n(&matrix(r, cols), margin, std::numeric_limits<T>::quiet_NaN());
    return matrix;
  }

  static auto inner(auto& matrix) { return matrix.leftCols(matrix.cols() - margin); }

  [[nodiscard]] Matrix<T> tuned(const Context& context) const {
    Matrix<T> out = before;
    matmul(inner(a), inner(b), inner(out), options, context);
    for (Index r = 0; r < out.rows(); ++r) EXPECT_TRUE(same_bits(out.row(r).tail(margin), before.row(r).tail(margin)));
    return converted<T>(inner(out));
  }

  [[nodiscard]] Matrix<double> plain() const {
    const MatrixView<const T> left = inner(a), right = inner(b);
    Matrix<double> out = converted<double>(inner(before));
    for (Index i = 0; i < out.size(); ++i) {
      const Index r = i / out.cols(), c = i % out.cols();
      double sum = options.accumulate ? out(i) : 0;
      for (Index k = 0; k < (options.transpose_a ? left.rows() : left.cols()); ++k) {
        sum += static_cast<double>(options.transpose_a ? left(k, r) : left(r, k)) *
               (options.transpose_b ? right(c, k) : right(k, c));
      }
      out(i) = sum;
    }
    return out;
  }
};

template <class T>
void expect_plain_products(const Context& context, double tolerance) {
  Random random(1);
  const auto check = [&](Index rows, Index depth, Index cols) {
    const ProductCase<T> product(random, rows, depth, cols);
    EXPECT_TRUE(close(product.tuned(context), product.plain(), tolerance)) << rows << " x " << depth << " x " << cols;
  };
  for (Index rows = 0; rows <= 14; ++rows) {
    for (int trial = 0; trial < 20; ++trial) {
      const Index depth = random.between(0, 20);
      check(rows, depth, random.between(0, 270));
    }
  }
  for (int trial = 0; trial < 4; ++trial) {
    check(7, 1201, 37);
    check(1301, 5, 19);
    check(3, 380, 700);
  }
}

TEST_P(Matmul, FloatAgreesWithAPlainLoop) { expect_plain_products<float>(context(), 2e-6); }

TEST_P(Matmul, DoubleAgreesWithAPlainLoop) { expect_plain_products<double>(context(), 1e-14); }

TEST_P(Matmul, BitsAreTheSameOnAnyNumberOfThreads) {
  Random random(2);
  using Shape = std::array<Index, 3>;
  for (const Shape& shape : {Shape{141, 401, 139}, Shape{2, 1300, 1301}, Shape{1500, 800, 3}, Shape{9, 60000, 7}}) {
    const ProductCase<float> product(random, shape[0], shape[1], shape[2]);
    const Matrix<float> serial = product.tuned(context());
    CrowdExecutor crowd;
    EXPECT_TRUE(same_bits(product.tuned(context(&crowd)), serial));
    for (const int threads : {2, 3, 4, 7}) {
      ThreadExecutor executor(threads);
      EXPECT_TRUE(same_bits(product.tuned(context(&executor)), serial));
      EXPECT_GT(executor.runs(), 0);
    }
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

TEST(MatmulInput, IsCheckedBeforeAnythingIsWritten) {
  Random random(4);
  Matrix<float> a = random.matrix(3, 4), square = random.matrix(4, 4), unsized, out = random.matrix(3, 4);
  const Matrix<float> before = out;
  EXPECT_REFUSED("matmul: b has 3 rows, but a has 4 columns", matmul(a, a, out));
  EXPECT_REFUSED("out is 3 x 4, but must be 3 x 3", matmul(a, a, out, {.transpose_b = true}));
  EXPECT_REFUSED("out is 0 x 0", matmul(a, square, unsized));
  EXPECT_REFUSED("out overlaps a", matmul(out, square, out));
  EXPECT_REFUSED("b is required", matmul(a, MatrixView<float>(), out));
  EXPECT_TRUE(same_bits(out, before));
}

}  // namespace
}  // namespace trainkern::test
