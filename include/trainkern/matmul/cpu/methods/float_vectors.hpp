#pragma once

// Products in float or double, in the vectors of any instruction set.

#include "trainkern/matmul/cpu/product_kernels.hpp"

namespace trainkern::detail {

template <class T>
void pack_right_floats(Isa isa, const Operand<T>& b, const Panels<T>& panels) {
  dispatch(isa, [&](auto target) { pack_right(target, b.elements.data, b.elements.stride, b.transposed, panels); });
}

template <class T>
inline constexpr ProductKernels<T> float_vectors{.multiply = block_kernel<T>, .pack_right = pack_right_floats<T>};

}  // namespace trainkern::detail
