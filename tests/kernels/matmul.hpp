#pragma once

#include <trainkern/layers/initializers.hpp>
#include <trainkern/matmul/emulation.hpp>
#include <trainkern/matmul/packed_matrix.hpp>

#include "kernels/instance.hpp"

namespace trainkern {

TEST_KERNEL(void detail::run_product(const detail::Product<double>&, const Context&));
TEST_KERNEL(void detail::run_matmul(MatrixView<const double>, MatrixView<const double>, MatrixView<double>,
                                    const MatmulOptions&, const Context&));
TEST_KERNEL(const detail::ProductKernels<float>& detail::emulated_kernels<detail::SoftwareBf16>(ProductMethod));
TEST_KERNEL(class detail::PackedLayout<float>);
TEST_KERNEL(class detail::PackedLayout<double>);
TEST_KERNEL(void orthogonal(Parameter<double>&, RandomKey));

}  // namespace trainkern
