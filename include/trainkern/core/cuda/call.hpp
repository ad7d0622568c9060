#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <string_view>
#include <utility>

#include "trainkern/core/cuda/context.hpp"
#include "trainkern/core/cuda/grid.hpp"
#include "trainkern/core/workspace.hpp"

namespace trainkern::detail::gpu {

/// One call of a public function: its name, its scratch, and the kernels that it puts on its stream.
///
/// Once one of its checks has failed on the device, the kernels that follow do nothing.
class Call {
 public:
  /// `function` must be a string literal, since a check that fails on the device keeps a pointer to it.
  Call(const FunctionName& function, const cuda::Context& its_context) : check{function}, context(its_context) {}

  const Check check;
  const cuda::Context context;

  void succeeds(std::string_view operation, cudaError_t status) const { check_status(check, operation, status); }

  cuda::Workspace& workspace() {
    cuda::Workspace& chosen = context.workspace ? *context.workspace : own_workspaces()[{device(), context.stream}];
    if (chosen.device_ < 0) chosen.device_ = device();
    check.that(chosen.device_ == device(), "the workspace belongs to device ", chosen.device_,
               ", but the current one is ", device());
    return chosen;
  }

  /// Cuts the workspace, or other memory, into arrays, as Arena::allocate does. A call does this at most once
  /// for each of them.
  template <class Layout>
  void allocate(const Layout& layout) {
    allocate(workspace().scratch_, layout);
  }
  template <class Layout>
  void allocate(GrowingMemory& memory, const Layout& layout) const {
    Arena::allocate_from([&](Index bytes) { return memory.reserve(check, context.stream, bytes); }, layout);
  }

  /// Launches kernel() on one thread.
  template <class Kernel>
  void once(const Kernel& kernel) {
    launch({}, 1, run_once<Kernel>, kernel);
  }

  /// Launches kernel(i) for each i below count.
  template <class Kernel>
  void for_indices(Index count, const Kernel& kernel) {
    if (count > 0)
      launch({.across = ceil_div(count, block_threads)}, block_threads, run_for_indices<Kernel>, kernel, count);
  }

  /// Launches kernel(place) for each Place of up to `width` columns of a matrix.
  template <int width, class Kernel>
  void for_places(Index rows, Index cols, const Kernel& kernel) {
    if (rows == 0 || cols == 0) return;
    const int lanes = lanes_for(ceil_div(cols, width));
    const Blocks blocks{.across = ceil_div(cols, lanes * width), .down = ceil_div(rows, block_threads / lanes)};
    launch(blocks, block_threads, run_for_places<width, Kernel>, kernel, rows, cols, static_cast<unsigned>(lanes));
  }

  /// Launches kernel(team, row) for each row, with a Team of `lanes` threads.
  template <class Kernel>
  void for_teams(Index rows, int lanes, const Kernel& kernel) {
    if (rows == 0) return;
    const Blocks blocks{.across = ceil_div(rows, block_threads / lanes)};
    launch(blocks, block_threads, run_for_teams<Kernel>, kernel, rows, static_cast<unsigned>(lanes));
  }

  // Unlike kernels, these two run after a failed check too.
  void copy_bytes(void* to, const void* from, Index bytes, cudaMemcpyKind kind = cudaMemcpyDeviceToDevice) const {
    if (bytes == 0) return;
    succeeds("cudaMemcpyAsync", cudaMemcpyAsync(to, from, static_cast<std::size_t>(bytes), kind, context.stream));
  }
  void fill_bytes(void* to, int byte, Index bytes) const {
    if (bytes == 0) return;
    succeeds("cudaMemsetAsync", cudaMemsetAsync(to, byte, static_cast<std::size_t>(bytes), context.stream));
  }

  /// Copies between the host and the device, and waits.
  void transfer_bytes(void* to, const void* from, Index bytes, cudaMemcpyKind kind) const {
    check_not_capturing(check, context.stream);
    copy_bytes(to, from, bytes, kind);
    wait_for(check, context.stream);
  }

  /// The kernel of a check, for any of the launches above. If it fails, the host will later call raise with
  /// test.finding_at(the first bad position).
  template <class Test>
  Checking<Test> checking(const Test& test, Raise raise) {
    return {.test = test, .state = prepare_checks(), .complaint = {check, raise}};
  }

  /// Launches the check that rule.passes(i) for each i below count.
  template <class Rule>
  void check_each(Index count, const Rule& rule, Raise raise) {
    if (count > 0) for_indices(count, checking(EachPasses<Rule>{rule}, raise));
  }

  /// Allocates the workspace's FaultState if it has none, and returns it. Otherwise the first check allocates.
  FaultState* prepare_checks() {
    DevicePointer<FaultState>& faults = workspace().faults_;
    if (!faults) {
      check_not_capturing(check, context.stream);
      faults = allocate_zeros<FaultState>(check, 1);
    }
    return faults.get();
  }

  /// The flag that stops the kernels, or null before the first check.
  [[nodiscard]] const int* stopped() const { return stopped_; }
  void stop_on(const int* flag) { stopped_ = flag; }

  /// Waits for the stream, and throws the first fault since the last time.
  void synchronize() {
    FaultState* const on_device = workspace().faults_.get();
    FaultState state{};
    transfer_bytes(&state, on_device, on_device != nullptr ? size_of<FaultState> : 0, cudaMemcpyDeviceToHost);
    if (state.complaint.raise == nullptr) return;
    fill_bytes(on_device, 0, size_of<FaultState>);
    wait_for(check, context.stream);
    state.complaint.raise(state.complaint.check, state.finding);
  }

  void release_workspace() {
    synchronize();
    workspace() = cuda::Workspace();
    if (context.workspace == nullptr) own_workspaces().erase({device(), context.stream});
    Leftovers::of_process().free_memory();
    Leftovers::of_process().destroy_handles(device());
  }

  int device() {
    if (device_ < 0) device_ = current_device(check);
    return device_;
  }

  int attribute(cudaDeviceAttr name) {
    int value = 0;
    succeeds("cudaDeviceGetAttribute", cudaDeviceGetAttribute(&value, name, device()));
    return value;
  }

 private:
  struct Blocks {
    Index across = 1, down = 1;
  };

  using Workspaces = std::map<std::pair<int, cudaStream_t>, cuda::Workspace>;

  /// This thread's, for each device and stream.
  static Workspaces& own_workspaces() {
    thread_local Workspaces workspaces;
    thread_local const EndOfThread before_they_are_destroyed;
    return workspaces;
  }

  /// Enough to fill every multiprocessor several times, and within the limit of a grid's second axis.
  Index most_blocks() {
    constexpr Index per_multiprocessor = 32, most_down = 65535;
    if (multiprocessors_ == 0) multiprocessors_ = attribute(cudaDevAttrMultiProcessorCount);
    return std::min(per_multiprocessor * multiprocessors_, most_down);
  }

  template <class Global, class Kernel, class... Sizes>
  void launch(Blocks wanted, unsigned threads, Global global, const Kernel& kernel, Sizes... sizes) {
    static_assert(sizeof kernel < 4000, "a kernel's arguments may have 4 KB");
    const Index across = std::min(wanted.across, most_blocks());
    const Index down = std::min(wanted.down, most_blocks() / across);
    cudaLaunchConfig_t config{};
    config.gridDim = dim3(static_cast<unsigned>(across), static_cast<unsigned>(down));
    config.blockDim = dim3(threads);
    config.stream = context.stream;
    succeeds("cudaLaunchKernelEx", cudaLaunchKernelEx(&config, global, kernel, stopped_, sizes...));
    if constexpr (EndsBlocks<Kernel>) stopped_ = &kernel.state->stopped;
  }

  int device_ = -1, multiprocessors_ = 0;
  const int* stopped_ = nullptr;
};

/// rows x cols of an arena, or the absent view while it measures.
template <class T>
MatrixView<T> take_matrix(Arena& arena, Index rows, Index cols) {
  const Index stride = round_up(cols, 16 / size_of<T>);
  T* const data = arena.take<T>(checked_product("Workspace", rows, stride));
  if (data == nullptr && rows > 0 && cols > 0) return {};
  return {data, rows, cols, stride};
}

}  // namespace trainkern::detail::gpu

namespace trainkern::cuda {

/// Waits for the stream, and reports the checks that have failed on the device.
///
/// A bad id, offset, length, target or gradient stops the call that finds it. This throws the Error of the first such
/// call with this workspace, if there was one since the last time.
inline void synchronize(const Context& context = {}) { detail::gpu::Call("cuda::synchronize", context).synchronize(); }

/// Calls synchronize, and throws what that does. Then frees all that the context's workspace holds, or this thread's
/// own for the stream, and the handles of cuBLAS that destroyed workspaces have left on this device.
///
/// Call it before a stream without a workspace is destroyed, and before cudaDeviceReset. No thread may be capturing.
inline void release_workspace(const Context& context = {}) {
  detail::gpu::Call("cuda::release_workspace", context).release_workspace();
}

}  // namespace trainkern::cuda
