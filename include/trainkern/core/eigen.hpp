#pragma once

// Eigen, without the warnings that nvcc has for it.

#if defined(__NVCC__)
#pragma nv_diagnostic push
#pragma nv_diag_suppress 20012  // a defaulted function is marked for the device

// Eigen's own code for the device needs --expt-relaxed-constexpr. Without that it is for the host alone, unless the
// program has included it already.
#if !defined(__CUDACC_RELAXED_CONSTEXPR__) && !defined(EIGEN_NO_CUDA) && !defined(EIGEN_DEVICE_FUNC)
#define EIGEN_NO_CUDA
#endif
#endif

#include <Eigen/Core>

#if defined(__NVCC__)
#pragma nv_diagnostic pop
#endif

static_assert(EIGEN_VERSION_AT_LEAST(3, 4, 0), "trainkern needs Eigen 3.4 or later");
