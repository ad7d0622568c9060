#pragma once

#include <memory>
#include <stdexcept>
#include <trainkern/matmul.hpp>

#if defined(_OPENMP)
#include <trainkern/openmp.hpp>
#endif

namespace example {

/// The executor for a Context; none for one thread.
inline std::unique_ptr<trainkern::Executor> make_executor(int threads) {
  if (threads == 1) return nullptr;
#if defined(_OPENMP)
  return std::make_unique<trainkern::OpenMpExecutor>(threads);
#else
  throw std::runtime_error("--threads above 1 needs OpenMP, which was not found when this program was built");
#endif
}

}  // namespace example
