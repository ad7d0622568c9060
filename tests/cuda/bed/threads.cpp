// A block's threads as fibers.

#include <algorithm>
#include <bit>
#include <boost/context/fiber.hpp>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <memory>
#include <numeric>
#include <random>
#include <vector>

#include "bed.hpp"
#include "sanitizer.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): the names are CUDA's.
dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace bed {
namespace {

constexpr unsigned warp_threads = 32;

[[noreturn]] void stop(const char* reason) {
  std::fprintf(stderr, "test bed: %s, in block (%u, %u)\n", reason, blockIdx.x, blockIdx.y);
  std::abort();
}

/// A fiber that runs its task again each time that it is resumed after the end.
class Fiber {
 public:
  explicit Fiber(void (*task)()) {
    const auto loop = [this, task](boost::context::fiber&& caller) -> boost::context::fiber {
      caller_ = std::move(caller);
      arrive(nullptr, &caller_stack_);
      for (;;) {
        task();
        pause();
      }
    };
    fiber_ = boost::context::fiber(std::allocator_arg, LentStack{memory_.get()}, loop);
  }

  void resume() {
    void* const frames = depart({.bottom = memory_.get(), .size = stack_bytes});
    fiber_ = std::move(fiber_).resume();
    arrive(frames, nullptr);
  }

  /// From within the task.
  void pause() {
    void* const frames = depart(caller_stack_);
    caller_ = std::move(caller_).resume();
    arrive(frames, &caller_stack_);
  }

 private:
  static constexpr std::size_t stack_bytes = (256 << 10) + 320;  // so that the stacks do not share their cache sets

  struct LentStack {
    char* bottom;

    [[nodiscard]] boost::context::stack_context allocate() const {
      boost::context::stack_context stack;
      stack.size = stack_bytes;
      stack.sp = bottom + stack_bytes;
      return stack;
    }
    static void deallocate(boost::context::stack_context& /*stack*/) {}
  };

  struct Stack {
    const void* bottom = nullptr;
    std::size_t size = 0;
  };

  // AddressSanitizer has to be told of each change of stack.
  static void* depart([[maybe_unused]] Stack to) {
    void* frames = nullptr;
#if defined(BED_HAS_ASAN)
    __sanitizer_start_switch_fiber(&frames, to.bottom, to.size);
#endif
    return frames;
  }
  static void arrive([[maybe_unused]] void* frames, [[maybe_unused]] Stack* from) {
#if defined(BED_HAS_ASAN)
    __sanitizer_finish_switch_fiber(frames, from ? &from->bottom : nullptr, from ? &from->size : nullptr);
#endif
  }

  std::unique_ptr<char[]> memory_ = std::make_unique_for_overwrite<char[]>(stack_bytes);
  boost::context::fiber fiber_, caller_;
  Stack caller_stack_;
};

enum class State { ready, at_barrier, at_shuffle, done };

struct Thread {
  Fiber fiber;
  State state = State::done;
  unsigned turn = 0;  // its place in the order
  unsigned members = 0;
  int lane_mask = 0;
  std::uint64_t offered = 0, received = 0;

  explicit Thread(void (*task)()) : fiber(task) {}
};

class Scheduler {
 public:
  /// It is never destroyed, since its fibers never end.
  static Scheduler& get() {
    static auto* const scheduler = new Scheduler;
    return *scheduler;
  }

  void set_order(Order order, std::uint64_t seed) {
    order_ = order;
    random_.seed(seed);
  }

  void run_grid(dim3 grid, dim3 block, const std::function<void()>& kernel) {
    gridDim = grid;
    blockDim = block;
    kernel_ = &kernel;
    while (threads_.size() < block.x) threads_.emplace_back([] { get().run_thread(); });
    for (const unsigned index : in_order(grid.x * grid.y)) {
      blockIdx = {index % grid.x, index / grid.x, 0};
      run_block();
    }
  }

  void barrier() {
    current().state = State::at_barrier;
    if (++at_barrier_ < blockDim.x) return current().fiber.pause();
    at_barrier_ = 0;
    for (unsigned i = 0; i < blockDim.x; ++i) release(threads_[i]);
    current().fiber.pause();
  }

  std::uint64_t shuffle(unsigned members, std::uint64_t bits, int lane_mask) {
    const unsigned lane = threadIdx.x % warp_threads;
    const auto is_member = [members](unsigned other) { return other < warp_threads && (members >> other & 1U) != 0; };
    if (!is_member(lane) || !is_member(lane ^ static_cast<unsigned>(lane_mask)))
      stop("a shuffle reaches outside its mask");
    Thread& thread = current();
    thread.state = State::at_shuffle;
    thread.members = members;
    thread.lane_mask = lane_mask;
    thread.offered = bits;
    exchange_if_all_wait(threadIdx.x - lane, members);
    thread.fiber.pause();
    return thread.received;
  }

 private:
  Thread& current() { return threads_[threadIdx.x]; }

  std::vector<unsigned> in_order(unsigned count) {
    std::vector<unsigned> indices(count);
    std::iota(indices.begin(), indices.end(), 0U);
    if (order_ == Order::reverse) std::reverse(indices.begin(), indices.end());
    if (order_ == Order::random) std::shuffle(indices.begin(), indices.end(), random_);
    return indices;
  }

  void run_thread() {
    (*kernel_)();
    current().state = State::done;
    ++done_;
  }

  void run_block() {
    const std::vector<unsigned> turns = in_order(blockDim.x);
    for (unsigned turn = 0; turn < blockDim.x; ++turn) {
      threads_[turns[turn]].state = State::ready;
      threads_[turns[turn]].turn = turn;
    }
    done_ = 0;
    for (next_turn_ = 0; next_turn_ < blockDim.x;) {
      threadIdx = {turns[next_turn_++], 0, 0};
      if (current().state == State::ready) current().fiber.resume();
    }
    if (done_ < blockDim.x) stop("some threads wait at a barrier or a shuffle that others never reach");
  }

  void release(Thread& thread) {
    thread.state = State::ready;
    next_turn_ = std::min(next_turn_, thread.turn);
  }

  void exchange_if_all_wait(unsigned first, unsigned members) {
    for (unsigned rest = members; rest != 0; rest &= rest - 1) {
      const unsigned index = first + static_cast<unsigned>(std::countr_zero(rest));
      if (index >= blockDim.x || threads_[index].state != State::at_shuffle || threads_[index].members != members)
        return;
    }
    for (unsigned rest = members; rest != 0; rest &= rest - 1) {
      const auto lane = static_cast<unsigned>(std::countr_zero(rest));
      Thread& thread = threads_[first + lane];
      thread.received = threads_[first + (lane ^ static_cast<unsigned>(thread.lane_mask))].offered;
      release(thread);
    }
  }

  std::deque<Thread> threads_;
  const std::function<void()>* kernel_ = nullptr;
  Order order_ = Order::forward;
  std::mt19937_64 random_;
  unsigned next_turn_ = 0, at_barrier_ = 0, done_ = 0;
};

}  // namespace

void set_order(Order order, std::uint64_t seed) { Scheduler::get().set_order(order, seed); }

void run_grid(dim3 grid, dim3 block, const std::function<void()>& thread) {
  Scheduler::get().run_grid(grid, block, thread);
}

std::uint64_t shuffle(unsigned members, std::uint64_t bits, int lane_mask) {
  return Scheduler::get().shuffle(members, bits, lane_mask);
}

}  // namespace bed

void __syncthreads() { bed::Scheduler::get().barrier(); }
