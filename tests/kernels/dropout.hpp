#pragma once

#include <trainkern/dropout.hpp>

#include "kernels/instance.hpp"

namespace trainkern::detail {

/// x and bias are of type X, and residual and out of type Y.
#define TEST_DROPOUT_KERNELS(X, Y)                                                                                \
  TEST_KERNEL(void run_dropout(const Check&, MatrixView<const X>, VectorView<const X>, MatrixView<const Y>,       \
                               MatrixView<Y>, const Dropout&, const Context&));                                   \
  TEST_KERNEL(void run_dropout_backward(const Check&, MatrixView<const Y>, MatrixView<X>, VectorView<Compute<X>>, \
                                        const Dropout&, const Context&))

TEST_DROPOUT_KERNELS(double, double);
TEST_DROPOUT_KERNELS(Eigen::half, Eigen::half);
TEST_DROPOUT_KERNELS(Eigen::half, float);
TEST_DROPOUT_KERNELS(Eigen::bfloat16, Eigen::bfloat16);
TEST_DROPOUT_KERNELS(Eigen::bfloat16, float);
#undef TEST_DROPOUT_KERNELS

TEST_KERNEL(void run_column_sums(MatrixView<const double>, VectorView<double>, const Context&));
TEST_KERNEL(void apply_stored_mask(const MaskRows&, MatrixView<const double>, MatrixView<double>, const Context&));
TEST_KERNEL(void apply_stored_mask(const MaskRows&, MatrixView<const Eigen::bfloat16>, MatrixView<Eigen::bfloat16>,
                                   const Context&));

}  // namespace trainkern::detail
