#include "trainkern/matmul/cpu/sparse_product.hpp"

#include "kernels/matmul.hpp"
#include "support/contexts.hpp"
#include "support/padded.hpp"

namespace trainkern::test {
namespace {

using detail::SparseSide;

ISA_SUITE(SkippingZeros);

/// Against the BlockedProduct, which matmul's tests hold to a plain twin.
void expect_bits_of_dense_product(Random& random, Index rows, Index depth, Index cols, const Context& context) {
  const SparseSide side = random.pick({SparseSide::a, SparseSide::b});
  detail::Product<float> job{
      .transpose_a = random.chance(0.5), .transpose_b = random.chance(0.5), .accumulate = random.chance(0.5)};
  Matrix<float> left = job.transpose_a ? random.matrix(depth, rows) : random.matrix(rows, depth);
  Matrix<float> right = job.transpose_b ? random.matrix(cols, depth) : random.matrix(depth, cols);
  Matrix<float>& sparse = side == SparseSide::a ? left : right;
  const double density = random.pick({0.0, 0.1, 0.5, 0.5, 1.0});
  for (Index i = 0; i < sparse.size(); ++i) sparse.data()[i] *= random.chance(density) ? 1.0F : 0.0F;
  const Matrix<float> bias = random.matrix(1, cols);
  const Matrix<float> before = job.accumulate ? random.matrix(rows, cols) : nans(rows, cols);
  Padded<float> a(left), b(right), expected(before), actual(before);
  job.a = a.view();
  job.b = b.view();
  if (side == SparseSide::a) job.bias = bias.data();

  Workspace workspace;
  job.out = expected.view();
  detail::BlockedProduct<float>(job, {.isa = context.isa}).run(workspace);
  job.out = actual.view();
  detail::SparseProduct<float>(job, side, context).run(workspace);
  EXPECT_TRUE(same_bits(actual.values(), expected.values())) << rows << " x " << depth << " x " << cols;
}

TEST_P(SkippingZeros, HasTheBitsOfTheDenseProduct) {
  Random random(1);
  for (int trial = 0; trial < 60; ++trial) {
    const Index rows = random.between(1, 70), depth = random.between(1, 140), cols = random.between(1, 70);
    expect_bits_of_dense_product(random, rows, depth, cols, context());
  }
  for (int trial = 0; trial < 4; ++trial) {
    expect_bits_of_dense_product(random, 19, 801, 23, context());
    expect_bits_of_dense_product(random, 1301, 9, 19, context());
    expect_bits_of_dense_product(random, 19, 9, 1301, context());
  }
}

TEST_P(SkippingZeros, BitsAreTheSameOnAnyNumberOfThreads) {
  Random random(2);
  for_several_thread_counts(
      [&](Executor* executor) { expect_bits_of_dense_product(random, 197, 131, 301, context(executor)); });
}

TEST_P(SkippingZeros, NanIsNotSkipped) {
  Matrix<float> a = Matrix<float>::Zero(2, 2), b = Matrix<float>::Ones(2, 1), out(2, 1);
  a(1, 1) = std::nanf("");
  Workspace workspace;
  for (const bool transpose : {false, true}) {
    detail::SparseProduct<float>({.a = a, .b = b, .out = out, .transpose_a = transpose}, SparseSide::a, context())
        .run(workspace);
    EXPECT_TRUE(out(0) == 0 && std::isnan(out(1)));
  }
}

}  // namespace
}  // namespace trainkern::test
