// Products on the device, in every precision.

#include "trainkern/matmul.hpp"
#include "cuda/device.hpp"

namespace trainkern::test {
namespace {

using CudaMatmul = OnDevice;
RUN_ON_DEVICE(CudaMatmul);

TEST_P(CudaMatmul, ProductsFollowTheHost) {
  Random random(2);
  for (int round = 0; round < 40; ++round) {
    const Index rows = random.between(1, 20), cols = random.between(1, 40), depth = random.pick({0, 1, 7, 50});
    const Matrix<float> bias = random.matrix(1, cols);
    const MatmulOptions options{.transpose_a = random.chance(0.5),
                                .transpose_b = random.chance(0.5),
                                .accumulate = random.chance(0.5),
                                .bias = random.chance(0.5) ? VectorView<const float>(bias) : VectorView<const float>(),
                                .activation = random.pick({Activation::linear, Activation::tanh, Activation::relu,
                                                           Activation::gelu, Activation::gelu_tanh, Activation::silu})};
    const Matrix<float> a = options.transpose_a ? random.matrix(depth, rows) : random.matrix(rows, depth);
    const Matrix<float> b = options.transpose_b ? random.matrix(cols, depth) : random.matrix(depth, cols);
    Matrix<float> expected = options.accumulate ? random.matrix(rows, cols) : nans(rows, cols);
    Padded<float> out(expected);
    matmul(a, b, expected, options);

    Mirror on(context);
    cuda::matmul(on(a), on(b), on(out.view()),
                 {options.transpose_a, options.transpose_b, options.accumulate, on(options.bias.as<float>()),
                  options.activation},
                 context);
    on.bring_back();
    EXPECT_TRUE(close(out.values(), expected, 1e-5)) << round;
  }
}

TEST_P(CudaMatmul, ProductsKeepAllTheirBitsUnlessTf32IsAllowed) {
  constexpr Index size = 128;
  const Matrix<float> values = Random(3).matrix(size, size), identity = Matrix<float>::Identity(size, size);
  const cuda::Matrix<float> a = uploaded(values), b = uploaded(identity), out(size, size);
  cuda::matmul(a, b, out, {}, context);
  EXPECT_TRUE(same_bits(downloaded(out), values));

  cuda::Context fast = context;
  fast.allow_tf32 = true;
  cuda::matmul(a, b, out, {}, fast);
  EXPECT_TRUE(close(downloaded(out), values, 0x1p-10));
#if defined(ON_TEST_BED)  // cuBLAS may round, but need not
  EXPECT_FALSE(same_bits(downloaded(out), values));
#endif
  EXPECT_REFUSED("cuda::matmul: out overlaps b", cuda::matmul(a, b, b, {}, context));
}

/// The product of two 16-bit values is exact in float, so only the order of the sum parts it from the host's.
template <class T>
void expect_float_sums_of_sixteen_bit_operands(Random& random, const cuda::Context& context) {
  const Index rows = random.between(1, 20), cols = random.between(1, 40), depth = random.pick({0, 1, 7, 300});
  const bool transpose_a = random.chance(0.5), transpose_b = random.chance(0.5);
  const Matrix<T> a = transpose_a ? random.matrix<T>(depth, rows) : random.matrix<T>(rows, depth);
  const Matrix<T> b = transpose_b ? random.matrix<T>(cols, depth) : random.matrix<T>(depth, cols);
  const Matrix<float> bias = random.matrix(1, cols);
  Matrix<float> expected = random.matrix(rows, cols);
  Padded<float> out(expected);
  Padded<T> padded_a(a);
  matmul(converted<float>(a), converted<float>(b), expected, {transpose_a, transpose_b, true, bias});

  Mirror on(context);
  cuda::matmul(on(padded_a.view()), on(b), on(out.view()), {transpose_a, transpose_b, true, on.vector(bias)}, context);
  on.bring_back();
  EXPECT_TRUE(close(out.values(), expected, 1e-5));
}

TEST_P(CudaMatmul, SixteenBitOperandsHaveFloatSums) {
  Random random(4);
  for (int round = 0; round < 12; ++round) {
    SCOPED_TRACE(round);
    expect_float_sums_of_sixteen_bit_operands<Eigen::half>(random, context);
    if (has_bf16_cores()) expect_float_sums_of_sixteen_bit_operands<Eigen::bfloat16>(random, context);
  }
}

TEST_P(CudaMatmul, Bf16RoundsTheOperandsOfLargeProductsAlone) {
  if (!has_bf16_cores()) GTEST_SKIP() << "this GPU has no tensor cores for bf16";
  Random random(5);
  const Matrix<float> a = random.matrix(37, 70), b = random.matrix(65, 37);
  const auto rounded = [](const Matrix<float>& m) { return converted<float>(converted<Eigen::bfloat16>(m)); };
  Matrix<float> exact(70, 65), expected(70, 65);
  matmul(a, b, exact, {.transpose_a = true, .transpose_b = true});
  matmul(rounded(a), rounded(b), expected, {.transpose_a = true, .transpose_b = true});
  ASSERT_FALSE(close(expected, exact, 1e-4));

  cuda::Context in_bf16 = context;
  in_bf16.precision = Precision::bf16;
  in_bf16.allow_tf32 = true;  // which is not for operands in bf16
  const cuda::Matrix<float> its_a = uploaded(a), its_b = uploaded(b), out(70, 65), thin_out(3, 65);
  const cuda::MatmulOptions options{.transpose_a = true, .transpose_b = true};
  cuda::matmul(its_a, its_b, out, options, in_bf16);
  EXPECT_TRUE(close(downloaded(out), expected, 1e-5));

  in_bf16.allow_tf32 = false;
  cuda::matmul({its_a.data(), 37, 3, 70}, its_b, thin_out, options, in_bf16);
  EXPECT_TRUE(close(downloaded(thin_out), Matrix<float>(exact.topRows(3)), 1e-5));

#if defined(ON_TEST_BED)
  bed::set_architecture(7);
  cuda::matmul(its_a, its_b, out, options, in_bf16);
  bed::set_architecture(8);
  EXPECT_TRUE(close(downloaded(out), exact, 1e-5)) << "a GPU without bf16 stays in float";
#endif
}

}  // namespace
}  // namespace trainkern::test
