#pragma once

// Where a call runs: on PyTorch's own threads, so that no second pool competes with them.

#include <cstdint>
#include <trainkern/core/context.hpp>

#include "tensor.hpp"

namespace trainkern_torch {

/// Takes the addresses of two functions of PyTorch's stable C interface. It comes once, before any Call.
void use_torch_threads(std::uintptr_t torch_get_num_threads, std::uintptr_t torch_parallel_for);

/// The context of one call. It has as many threads as torch.get_num_threads(), and the calling thread's scratch.
class Call final : private tk::Executor {
 public:
  explicit Call(bool permits_bf16 = false);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  [[nodiscard]] const tk::Context& context() const { return context_; }

 private:
  [[nodiscard]] int concurrency() const override { return threads_; }
  void run(tk::Index tasks, tk::TaskRef task) override;

  int threads_;
  tk::Context context_;
};

}  // namespace trainkern_torch
