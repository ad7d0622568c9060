#pragma once

// A test bed that runs the GPU's kernels on the host, from their own source. It is no back end.
//
// The threads of a block are fibers, which switch at barriers and shuffles. The first that can run, in the chosen
// order, always does, so one warp gets as far ahead of the others as it may. Device memory is the heap's, starts as
// NaN, and is guarded by AddressSanitizer where that is on, also against the host. Work runs as it is queued, or is
// kept for a graph during a capture. Then allocating, freeing, waiting and using another stream fail, and spoil the
// graph. Failures are remembered for cudaGetLastError, and copies have CUDA's limit on a row stride.
//
// include/ has stand-ins for the headers of CUDA, cuBLAS and CUB. The bed does not show races between streams,
// reordered memory accesses, what nvcc makes of the source, or speed.

#include <cuda_runtime.h>

#include <cstdint>
#include <functional>

namespace bed {

/// Of a block's threads, and of a grid's blocks.
enum class Order { forward, reverse, random };

void set_order(Order order, std::uint64_t seed = 1);

/// Makes one call of the stand-ins fail, after `calls` that succeed. A negative number makes none fail.
void fail_after(int calls);
/// Whether that failure is still to come.
bool failure_is_pending();

/// The kernels, copies and fills that have been queued. A sort counts as those that CUB's takes.
long launches();
/// The device's memory and cuBLAS's handles that are in use.
std::size_t bytes_in_use();
int handles_in_use();
/// The major number of the compute capability. It starts as 8.
void set_architecture(int major);
/// From here on, as after main, a call of CUDA ends the process with a message.
void end_main();

// For the stand-ins.

/// Counts a call, and tells whether it is the one to fail.
bool call_fails();
/// Whether these bytes lie in one allocation of device memory.
bool is_on_device(const void* data, std::size_t bytes);
/// Runs the work now, or adds it to the stream's capture.
cudaError_t enqueue(cudaStream_t stream, std::function<void()> work);
/// For a call that waits for the whole device. During a capture it spoils the graph, and returns false.
bool wait_for_device();
void run_grid(dim3 grid, dim3 block, const std::function<void()>& thread);

}  // namespace bed
