// The test bed shows the faults that it is there for.

#include <functional>
#include <set>

#include "cuda/bed/sanitizer.hpp"
#include "cuda/device.hpp"

namespace trainkern::test {
namespace {

constexpr unsigned test_threads = 64;

template <class... Arguments>
cudaError_t launch_block(void (*kernel)(Arguments...), std::type_identity_t<Arguments>... arguments) {
  const cudaLaunchConfig_t config{.gridDim = 1, .blockDim = test_threads, .stream = nullptr};
  return cudaLaunchKernelEx(&config, kernel, arguments...);
}

/// The first warp's sum, plus `base`, goes through shared memory to the second warp.
__global__ void hand_over(int* out, int base, bool with_barrier) {
  __shared__ int total;
  int value = 1;
  for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(~0U, value, distance);
  if (threadIdx.x == 0) total = base + value;
  if (with_barrier) __syncthreads();
  if (threadIdx.x == test_threads - 1) *out = total;
}

std::set<int> errors_of_hand_over(bool with_barrier) {
  const cuda::Vector<int> out(1);
  std::set<int> errors;
  int base = 0;
  for (const bed::Order order : {bed::Order::forward, bed::Order::reverse, bed::Order::random}) {
    bed::set_order(order);
    base += 100;
    EXPECT_EQ(launch_block(hand_over, out.data(), base, with_barrier), cudaSuccess);
    std::vector<int> result(1);
    cuda::download(out, result);
    errors.insert(result[0] - (base + 32));
  }
  return errors;
}

TEST(TestBed, AMissingBarrierGivesAWrongResult) {
  EXPECT_EQ(errors_of_hand_over(true), std::set{0});
  EXPECT_NE(errors_of_hand_over(false), std::set{0});
}

__global__ void wait_for_some(bool at_shuffle) {
  if (threadIdx.x == 5) return;
  at_shuffle ? static_cast<void>(__shfl_xor_sync(~0U, 0, 1)) : __syncthreads();
}

TEST(TestBedDeathTest, ABarrierOrShuffleThatAThreadSkipsStopsTheRun) {
  EXPECT_DEATH(launch_block(wait_for_some, false), "others never reach");
  EXPECT_DEATH(launch_block(wait_for_some, true), "others never reach");
}

__global__ void write_without_a_bound(int* out) { out[threadIdx.x] = 1; }

TEST(TestBedDeathTest, AWriteOutOfBoundsAndAReadByTheHostStopTheRun) {
  const cuda::Vector<int> enough(test_threads), too_few(test_threads - 1);
  EXPECT_EQ(launch_block(write_without_a_bound, enough.data()), cudaSuccess);
#if defined(BED_HAS_ASAN)
  EXPECT_DEATH(launch_block(write_without_a_bound, too_few.data()), "heap-buffer-overflow");
  EXPECT_DEATH(std::printf("%d", *enough.data()), "use-after-poison");
#else
  GTEST_SKIP() << "the rest needs AddressSanitizer: see the preset asan";
#endif
}

cudaError_t status_of_capture(const std::function<void()>& work) {
  cudaStream_t stream = nullptr;
  cudaGraph_t graph = nullptr;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  work();
  const cudaError_t status = cudaStreamEndCapture(stream, &graph);
  cudaGraphDestroy(graph);
  cudaStreamDestroy(stream);
  return status;
}

TEST(TestBed, FreeingDuringACaptureSpoilsTheGraph) {
  void* memory = nullptr;
  cublasHandle_t handle = nullptr;
  ASSERT_EQ(cudaMalloc(&memory, 1), cudaSuccess);
  ASSERT_EQ(cublasCreate(&handle), CUBLAS_STATUS_SUCCESS);
  EXPECT_EQ(status_of_capture([] {}), cudaSuccess);
  EXPECT_EQ(status_of_capture([&] { cudaFree(memory); }), cudaErrorStreamCaptureInvalidated);
  EXPECT_EQ(status_of_capture([&] { cublasDestroy(handle); }), cudaErrorStreamCaptureInvalidated);
  EXPECT_EQ(cudaFree(memory), cudaSuccess);
  EXPECT_EQ(cublasDestroy(handle), CUBLAS_STATUS_SUCCESS);
}

TEST(TestBed, AStrideOfTwoGibibytesIsRefusedAndRemembered) {
  const cuda::Vector<int> to(1), from(1);
  constexpr std::size_t pitch = std::size_t{1} << 31;
  EXPECT_EQ(cudaMemcpy2DAsync(to.data(), pitch, from.data(), 4, 4, 1, cudaMemcpyDeviceToDevice, nullptr),
            cudaErrorInvalidPitchValue);
  EXPECT_EQ(cudaGetLastError(), cudaErrorInvalidPitchValue);
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
}

TEST(TestBedDeathTest, ACallAfterMainStopsTheRun) { EXPECT_DEATH((bed::end_main(), cudaFree(nullptr)), "after main"); }

TEST(TestBed, EveryStatusBecomesAnError) {
  const auto train = [] {
    cuda::Workspace workspace;
    const cuda::Context context{.workspace = &workspace};
    const cuda::Matrix<float> table(5, 3), x(4, 3), y(4, 2), kernel(3, 8), recurrent_kernel(2, 8);
    const cuda::Vector<int> ids(4), lengths(2);
    cuda::upload(std::vector{2, 1}, lengths, context);
    cuda::LstmCell<float> cell(3, 2);
    cuda::RnnTape<float> tape;
    cuda::SparseGradient d_table(3);
    cuda::LazyAdam<float> adam(5, 3);
    const cuda::DropoutMask mask(2, 2, {.rate = 0.5, .key = {1, 0}}, context);
    cuda::gather(table, ids, x, context);
    cell.set_weights({.kernel = kernel, .recurrent_kernel = recurrent_kernel}, context);
    cell.forward({.x = cuda::time_major(x, 2), .lengths = lengths, .recurrent_masks = {&mask, 1}}, tape, context);
    cell.backward({.d_y = cuda::time_major(y, 2), .d_x = cuda::time_major(x, 2)}, tape, context);
    cuda::gather_backward(table, ids, x, d_table, context);
    adam.step(table, d_table, context);
    cuda::EmbeddingBags<float> tables({{5, 3}}, SeedGenerator(1));
    tables.lookup(ids, {}, x, {}, context);
    tables.step(ids, {}, x, {}, context);
    cuda::synchronize(context);
  };
  int calls = 0;
  for (;; ++calls) {
    bed::fail_after(calls);
    const testing::AssertionResult refused = refuses(train, " failed: ");
    if (bed::failure_is_pending()) break;
    EXPECT_TRUE(refused) << "call " << calls;
  }
  bed::fail_after(-1);
  EXPECT_GT(calls, 100);
}

}  // namespace
}  // namespace trainkern::test
