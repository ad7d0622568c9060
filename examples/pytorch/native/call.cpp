#include "call.hpp"

namespace trainkern_torch {
namespace {

// As in torch/csrc/stable/c/shim.h. Both return 0 for success.
using RangeWork = void(std::int64_t begin, std::int64_t end, void* data);
using GetNumThreads = std::int32_t(std::uint32_t* threads);
using ParallelFor = std::int32_t(std::int64_t begin, std::int64_t end, std::int64_t grain, RangeWork* work, void* data);

GetNumThreads* get_num_threads = nullptr;
ParallelFor* parallel_for = nullptr;

int torch_threads() {
  std::uint32_t threads = 1;
  if (get_num_threads(&threads) != 0) throw tk::Error("trainkern_torch: torch_get_num_threads has failed");
  return static_cast<int>(threads);
}

}  // namespace

void use_torch_threads(std::uintptr_t torch_get_num_threads, std::uintptr_t torch_parallel_for) {
  // NOLINTBEGIN(performance-no-int-to-ptr)
  get_num_threads = reinterpret_cast<GetNumThreads*>(torch_get_num_threads);
  parallel_for = reinterpret_cast<ParallelFor*>(torch_parallel_for);
  // NOLINTEND(performance-no-int-to-ptr)
}

Call::Call(bool permits_bf16) : threads_(torch_threads()) {
  thread_local tk::Workspace workspace;
  if (threads_ > 1) context_.executor = this;
  context_.workspace = &workspace;
  context_.precision = permits_bf16 ? tk::Precision::bf16 : tk::Precision::full;
}

void Call::run(tk::Index tasks, tk::TaskRef task) {
  const auto run_range = [](std::int64_t begin, std::int64_t end, void* data) {
    for (std::int64_t i = begin; i < end; ++i) (*static_cast<tk::TaskRef*>(data))(i);
  };
  if (parallel_for(0, tasks, 1, run_range, &task) != 0)
    throw tk::Error("trainkern_torch: torch_parallel_for has failed");
}

}  // namespace trainkern_torch
