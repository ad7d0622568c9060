// Views, memory and copies on the device.

#include "cuda/device.hpp"
#include "trainkern/dlpack.hpp"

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
  tensor.device.device_id = 1;
  EXPECT_REFUSED("the tensor is on GPU 1, but the current one is 0", from_dlpack<cuda::MatrixView<float>>(tensor));
  tensor.device = {kDLCUDA, 0};
  tensor.dtype = {kDLBfloat, 16, 1};
  EXPECT_EQ(static_cast<void*>(from_dlpack<cuda::MatrixView<__nv_bfloat16>>(tensor).data()), memory.data());
  EXPECT_REFUSED("the tensor is bfloat16, but the view is float16",
                 from_dlpack<cuda::MatrixView<const __half>>(tensor));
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

TEST_P(CudaCore, RowsMayLieBeyondCudasLimitOnAStride) {
  constexpr Index stride = Index{1} << 29;
  void* memory = nullptr;
  if (cudaMalloc(&memory, (stride + 5) * sizeof(float)) != cudaSuccess) GTEST_SKIP() << "it needs 2 GB";
  const cuda::MatrixView<float> far(static_cast<float*>(memory), 2, 5, stride);
  const Matrix<float> values = Random(2).matrix(2, 5);
  const cuda::Matrix<float> near(2, 5);
  cuda::upload(values, far, context);
  cuda::copy(far, near, context);
  EXPECT_TRUE(same_bits(downloaded(near), values));
  cuda::zero(far, context);
  EXPECT_TRUE(same_bits(downloaded(far), Matrix<float>(Matrix<float>::Zero(2, 5))));
  EXPECT_EQ(cudaFree(memory), cudaSuccess);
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

}  // namespace
}  // namespace trainkern::test
