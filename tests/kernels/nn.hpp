#pragma once

#include <cstdint>
#include <trainkern/nn/activate.hpp>
#include <trainkern/nn/bias_dropout_add_norm.hpp>
#include <trainkern/nn/binary_cross_entropy.hpp>
#include <trainkern/nn/linear_cross_entropy.hpp>
#include <trainkern/nn/normalize.hpp>
#include <trainkern/nn/regression.hpp>
#include <trainkern/nn/softmax.hpp>
#include <trainkern/nn/top_k.hpp>

#include "kernels/instance.hpp"

namespace trainkern::detail {

#define TEST_NORM_KERNELS(T)                                                                                       \
  TEST_KERNEL(void run_normalize(const Check&, MatrixView<const T>, MatrixView<T>, const NormOptions<Compute<T>>&, \
                                 const Context&));                                                                 \
  TEST_KERNEL(void run_normalize_backward(const Check&, MatrixView<const T>, MatrixView<const T>, MatrixView<T>,   \
                                          const NormOptions<Compute<T>>&, const Context&));                        \
  TEST_KERNEL(void run_dropout_norm(const Check&, MatrixView<const T>, VectorView<const T>, MatrixView<const T>,   \
                                    MatrixView<T>, MatrixView<T>, const Dropout&, const NormOptions<Compute<T>>&,  \
                                    const Context&));                                                              \
  TEST_KERNEL(void run_dropout_norm_backward(const Check&, const NormBackward<T, T, T>&, MatrixView<T>,            \
                                             VectorView<Compute<T>>, const Dropout&, const Context&))

TEST_NORM_KERNELS(double);
TEST_NORM_KERNELS(Eigen::bfloat16);
#undef TEST_NORM_KERNELS

#define TEST_SOFTMAX_KERNEL(T, D)                                                           \
  TEST_KERNEL(double run_cross_entropy(MatrixView<const T>, const IdVector&, MatrixView<D>, \
                                       const CrossEntropyOptions&, const Context&))

TEST_SOFTMAX_KERNEL(double, double);
TEST_SOFTMAX_KERNEL(Eigen::bfloat16, Eigen::bfloat16);
TEST_SOFTMAX_KERNEL(Eigen::half, Eigen::half);
TEST_SOFTMAX_KERNEL(Eigen::half, float);
#undef TEST_SOFTMAX_KERNEL

#define TEST_BINARY_KERNEL(T)                                                                          \
  TEST_KERNEL(double run_binary_cross_entropy(MatrixView<const T>, MatrixView<const T>, MatrixView<T>, \
                                              const CrossEntropyOptions&, const Context&))

TEST_BINARY_KERNEL(float);
TEST_BINARY_KERNEL(double);
TEST_BINARY_KERNEL(Eigen::bfloat16);
#undef TEST_BINARY_KERNEL

TEST_KERNEL(double run_linear_cross_entropy(const Check&, const LinearCrossEntropy<double>&, const CrossEntropyOptions&,
                                            const Context&));

TEST_KERNEL(void log_softmax_pass(MatrixView<const float>, MatrixView<float>, const Context&));
TEST_KERNEL(void log_softmax_pass(MatrixView<const double>, MatrixView<double>, const Context&));
TEST_KERNEL(void log_softmax_backward_pass(MatrixView<const float>, MatrixView<const float>, MatrixView<float>,
                                           const Context&));
TEST_KERNEL(void log_softmax_backward_pass(MatrixView<const double>, MatrixView<const double>, MatrixView<double>,
                                           const Context&));

TEST_KERNEL(double run_regression(const Check&, Penalty, MatrixView<const float>, MatrixView<const float>,
                                  MatrixView<float>, const RegressionOptions&, const Context&));
TEST_KERNEL(void differentiate_patch<Kept::inputs>(Isa, GradientPatch<float, float, float>));

TEST_KERNEL(void top_k_of_row(const float*, Index, std::int32_t*, Index, Isa));
TEST_KERNEL(void top_k_of_row(const float*, Index, std::int64_t*, Index, Isa));
TEST_KERNEL(void top_k_of_row(const double*, Index, std::int64_t*, Index, Isa));
TEST_KERNEL(void top_k_of_row(const Eigen::half*, Index, std::int32_t*, Index, Isa));

}  // namespace trainkern::detail
