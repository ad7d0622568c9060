// Views, memory, copies and products on the device.

#include "cuda/device.hpp"
#include "trainkern/dlpack.hpp"
#include "trainkern/matmul.hpp"

#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#endif

namespace trainkern::test {
namespace {

using CudaCore = OnDevice;
RUN_ON_DEVICE(CudaCore);

template <class X, class Out>
constexpr bool device_takes = requires(X x, Out out) {
  cuda::dropout(x, out, {});
};

static_assert(device_takes<cuda::MatrixView<const float>, cuda::MatrixView<__half>>);
static_assert(!device_takes<MatrixView<const float>, cuda::MatrixView<float>>);
static_assert(!device_takes<cuda::MatrixView<const float>, Matrix<float>&>);
static_assert(!std::is_constructible_v<MatrixView<float>, cuda::MatrixView<float>&>);
static_assert(!std::is_constructible_v<VectorView<float>, cuda::VectorView<float>&>);
static_assert(!std::is_constructible_v<cuda::SequenceView<float>, SequenceView<float>>);

TEST_P(CudaCore, ADlpackTensorMustLieOnTheDevice) {
#if defined(DLPACK_DLPACK_H_)
  const Matrix<float> values = Random(1).matrix(5, 7);
  const cuda::Matrix<float> memory = uploaded(values), copy(5, 7);
  std::int64_t shape[] = {5, 7};
  DLTensor tensor{memory.data(), {kDLCUDA, 0}, 2, {kDLFloat, 32, 1}, shape, nullptr, 0};
  cuda::copy(from_dlpack<cuda::MatrixView<const float>>(tensor), copy, context);
  EXPECT_TRUE(same_bits(downloaded(copy), values));
  tensor.device.device_type = kDLCPU;
  EXPECT_REFUSED("this view is of CUDA's memory", from_dlpack<cuda::MatrixView<float>>(tensor));
#else
  GTEST_SKIP() << "DLPack is not installed";
#endif
}

TEST_P(CudaCore, CopiesFollowStrides) {
  const Matrix<float> values = Random(1).matrix(5, 7);
  Padded<float> padded(values), back(5, 7);
  const cuda::Matrix<float> wide(5, 10), narrow(5, 7);
  const cuda::MatrixView<float> middle(wide.data() + 1, 5, 7, 10);
  cuda::upload(padded.view(), middle, context);
  cuda::copy(middle, narrow, context);
  cuda::download(narrow, back.view(), context);
  EXPECT_TRUE(same_bits(back.values(), values));

  cuda::zero(cuda::MatrixView<float>(wide.data() + 2, 5, 6, 10), context);
  Matrix<float> expected = Matrix<float>::Zero(5, 10);
  for (Index r = 0; r < 5; ++r) expected(r, 1) = values(r, 0);
  EXPECT_TRUE(same_bits(downloaded(wide), expected));
}

TEST_P(CudaCore, BadSizesAreRefused) {
  cuda::Matrix<float> matrix(2, 3);
  EXPECT_REFUSED("cuda::Matrix: the shape -1 x 3 is negative", cuda::Matrix<float>(-1, 3));
  EXPECT_REFUSED("cuda::Vector: cudaMalloc failed: out of memory", cuda::Vector<float>(Index{1} << 50));
  EXPECT_REFUSED("cuda::upload: to is 2 x 3, but must be 3 x 2", cuda::upload(nans(3, 2), matrix, context));
  EXPECT_REFUSED("cuda::copy: to overlaps from", cuda::copy(matrix, matrix, context));
  EXPECT_REFUSED("no multiple of the batch size 3", cuda::time_major(matrix, 3));

  const cuda::Matrix<float> moved_to = std::move(matrix);
  EXPECT_EQ(moved_to.size(), 6);
  EXPECT_FALSE(matrix.given());  // NOLINT(bugprone-use-after-move)
}

TEST_P(CudaCore, TheDefaultContextKeepsItsFaults) {
  const cuda::Matrix<float> table(3, 2), out(1, 2);
  const cuda::Vector<int> ids = uploaded(std::vector{3});
  cuda::gather(table, ids, out);
  cuda::synchronize(context);
  EXPECT_REFUSED("cuda::gather: ids[0] is 3", cuda::synchronize());
  cuda::synchronize();
}

TEST_P(CudaCore, ProductsFollowTheHost) {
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

TEST_P(CudaCore, ProductsKeepAllTheirBitsUnlessTf32IsAllowed) {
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

}  // namespace
}  // namespace trainkern::test
