#include "trainkern/dlpack.hpp"

#include <gtest/gtest.h>

#include <cstdint>
#include <utility>
#include <vector>

#include "support/errors.hpp"

#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#endif

namespace trainkern::test {
namespace {

#if defined(DLPACK_DLPACK_H_)
/// A float tensor on the CPU, with its memory.
struct Tensor : DLTensor {
  explicit Tensor(std::vector<std::int64_t> sizes, std::vector<std::int64_t> steps = {})
      : DLTensor{nullptr, {kDLCPU, 0}, 0, {kDLFloat, 32, 1}, nullptr, nullptr, 0},
        own_shape(std::move(sizes)),
        own_strides(std::move(steps)) {
    data = elements.data();
    ndim = static_cast<int>(own_shape.size());
    shape = own_shape.data();
    strides = own_strides.empty() ? nullptr : own_strides.data();
  }

  std::vector<std::int64_t> own_shape, own_strides;
  std::vector<float> elements = std::vector<float>(100);
};

/// DLManagedTensorVersioned, which older headers lack.
struct Versioned {
  struct {
    std::uint32_t major, minor;
  } version;
  std::uint64_t flags;
  DLTensor dl_tensor;
};

TEST(Dlpack, ATensorBecomesAViewOfTheSameElements) {
  Tensor vector({7});
  vector.byte_offset = 8;
  EXPECT_EQ(from_dlpack<VectorView<float>>(vector).end(), &vector.elements[9]);

  const Tensor packed({3, 5}), block({3, 5}, {8, 1});
  EXPECT_EQ(&from_dlpack<MatrixView<const float>>(packed)(2, 4), &packed.elements[14]);
  EXPECT_EQ(&from_dlpack<MatrixView<float>>(block)(2, 4), &block.elements[20]);
  EXPECT_EQ(from_dlpack<MatrixView<float>>(DLManagedTensor{block, nullptr, nullptr}).size(), 15);

  const Tensor time_first({4, 2, 5}), batch_first({4, 2, 5}, {5, 20, 1});
  EXPECT_EQ(&from_dlpack<SequenceView<float>>(time_first)(2, 1, 4), &time_first.elements[29]);
  EXPECT_EQ(&from_dlpack<SequenceView<float>>(batch_first)(2, 1, 4), &batch_first.elements[34]);
}

TEST(Dlpack, AStrideThatNoElementDependsOnMayBeAnything) {
  const Tensor column({3, 1}, {2, -9}), sample({4, 1, 5}, {6, 0, 1});
  EXPECT_EQ(&from_dlpack<MatrixView<float>>(column)(2, 0), &column.elements[4]);
  EXPECT_EQ(&from_dlpack<SequenceView<float>>(sample)(3, 0, 4), &sample.elements[22]);
  Tensor empty({0, 5}, {0, 7});
  empty.data = nullptr;
  EXPECT_EQ(from_dlpack<MatrixView<float>>(empty).cols(), 5);
}

TEST(Dlpack, EachTypeIsToldFromTheOthers) {
  Tensor tensor({2});
  EXPECT_REFUSED("from_dlpack: the tensor is float32, but the view is int32", from_dlpack<VectorView<int>>(tensor));
  EXPECT_REFUSED("but the view is float64", from_dlpack<VectorView<double>>(tensor));
  tensor.dtype = {kDLFloat, 32, 4};
  EXPECT_REFUSED("the tensor is float32x4", from_dlpack<VectorView<float>>(tensor));
  tensor.dtype = {kDLBfloat, 16, 1};
  EXPECT_NO_THROW(from_dlpack<VectorView<Eigen::bfloat16>>(tensor));
  EXPECT_REFUSED("is bfloat16, but the view is float16", from_dlpack<VectorView<Eigen::half>>(tensor));
  tensor.dtype = {kDLUInt, 8, 1};
  EXPECT_REFUSED("is uint8, but the view is bool8", from_dlpack<VectorView<bool>>(tensor));
  tensor.dtype = {kDLInt, 64, 1};
  EXPECT_NO_THROW(from_dlpack<VectorView<const std::int64_t>>(tensor));
  EXPECT_REFUSED("is int64, but the view is uint64", from_dlpack<VectorView<std::uint64_t>>(tensor));
}

TEST(Dlpack, WhatAViewCannotStandForIsRefused) {
  const auto matrix = [](const auto& tensor) { return from_dlpack<MatrixView<float>>(tensor); };
  EXPECT_REFUSED("has 3 axes, but the view has 2", matrix(Tensor({1, 2, 3})));
  EXPECT_REFUSED("must be contiguous, but its elements lie 3 apart", matrix(Tensor({3, 5}, {1, 3})));
  EXPECT_REFUSED("row_stride is 0", matrix(Tensor({3, 5}, {0, 1})));
  EXPECT_REFUSED("the stride -5 of axis 0 is negative", matrix(Tensor({3, 5}, {-5, 1})));
  EXPECT_REFUSED("the size -3 of axis 0 is negative", matrix(Tensor({-3, 5})));
  EXPECT_REFUSED("overflows", matrix(Tensor({INT64_MAX, 5})));

  Tensor tensor({3, 5});
  tensor.device.device_type = kDLCUDAHost;
  EXPECT_NO_THROW(matrix(tensor));
  EXPECT_NO_THROW(from_dlpack<MatrixView<const float>>(Versioned{{1, 3}, 1, tensor}));
  EXPECT_REFUSED("read-only", matrix(Versioned{{1, 3}, 1, tensor}));
  EXPECT_REFUSED("major version 2", matrix(Versioned{{2, 0}, 0, tensor}));
  tensor.byte_offset = 2;
  EXPECT_REFUSED("not aligned to 4 bytes", matrix(tensor));
  tensor.data = nullptr;
  EXPECT_REFUSED("data is null", matrix(tensor));
  tensor.device.device_type = kDLCUDA;
  EXPECT_REFUSED("device type is 2, but this view is of the host's memory", matrix(tensor));
}
#else
TEST(Dlpack, ATensorBecomesAViewOfTheSameElements) { GTEST_SKIP() << "DLPack is not installed"; }
#endif

}  // namespace
}  // namespace trainkern::test
