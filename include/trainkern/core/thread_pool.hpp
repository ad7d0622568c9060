#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <thread>
#include <utility>

#include "trainkern/core/context.hpp"
#include "trainkern/core/forks.hpp"
#include "trainkern/core/usable_cores.hpp"
#include "trainkern/core/waiter.hpp"

namespace trainkern {
namespace detail {

/// The threads of a ThreadPool in one process. One caller at a time runs rounds of tasks on them.
///
/// Of n threads, the caller being the first, thread t has a lane with the tasks t, t + n, and so on. It claims them one
/// by one, on a cache line that no other writes unless it is late. Whoever has emptied its own lane claims what is left
/// in the others, so a round waits only for tasks that have begun.
template <class = void>  // so that trainkern::precompiled can hold it
class Crew {
 public:
  static constexpr Index most_tasks = 0xFFFF;

  /// It makes do with the threads that the system grants.
  explicit Crew(int threads);
  ~Crew();
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;

  [[nodiscard]] int size() const { return size_; }

  /// For a forked child, which lacks the workers, and in which their locks may be held for good.
  void forget_workers();
  /// Returns how many threads run, with the caller. If the system refuses a worker, the others take over its lane.
  int start_workers(int threads);

  /// Calls task(i) for each i in `tasks`, of which there are 1 to most_tasks. Returns what one has thrown, if any.
  std::exception_ptr run_round(Range tasks, TaskRef task);

 private:
  /// The number of a round in the high bits, and a count of tasks in the low 16. They share one word so that a thread
  /// which is still in an earlier round can claim nothing.
  using Ticket = std::uint64_t;
  static Ticket round_of(Ticket ticket) { return ticket & ~Ticket{most_tasks}; }
  static Index count_of(Ticket ticket) { return static_cast<Index>(ticket & most_tasks); }
  static constexpr Ticket shutdown_ticket = ~Ticket{0};

  /// Against false sharing. Some CPUs fetch cache lines in pairs.
  static constexpr std::size_t line_pair = 2 * cache_line;

  struct Lane {
    alignas(line_pair) std::atomic<Ticket> claimed = 0;
    std::atomic<std::uint64_t> finished = 0;   // in all rounds
    alignas(line_pair) std::uint64_t due = 0;  // what `finished` must reach; only the caller uses it
    Waiter waiter;
    std::thread worker;
  };

  [[nodiscard]] Lane& lane_at(int lane) const { return lanes_[static_cast<std::size_t>(lane)]; }
  [[nodiscard]] int lanes_in_use(Ticket round) const {
    return static_cast<int>(std::min<Index>(size_, count_of(round)));
  }

  void work(int own);
  void empty_lane(int lane, Ticket round);
  void run_claimed(Lane& lane, Index task);

  alignas(line_pair) std::atomic<Ticket> round_ = 0;  // its count is 0 between rounds
  const TaskRef* task_ = nullptr;                     // read only by a thread that has claimed a task
  Index first_task_ = 0;
  alignas(line_pair) std::unique_ptr<Lane[]> lanes_;
  int size_ = 1;
  std::atomic<bool> failed_ = false;
  std::exception_ptr failure_;
};

template <class Lazy>
Crew<Lazy>::Crew(int threads) : lanes_(std::make_unique<Lane[]>(static_cast<std::size_t>(threads))) {
  size_ = start_workers(threads);
}

template <class Lazy>
Crew<Lazy>::~Crew() {
  round_ = shutdown_ticket;
  for (int lane = 1; lane < size_; ++lane) lane_at(lane).waiter.wake();
  for (int lane = 1; lane < size_; ++lane) {
    if (lane_at(lane).worker.joinable()) lane_at(lane).worker.join();
  }
}

template <class Lazy>
TRAINKERN_DETAIL_NOINLINE int Crew<Lazy>::start_workers(int threads) {
  for (int lane = 1; lane < threads; ++lane) {
    try {
      lane_at(lane).worker = std::thread([this, lane] { work(lane); });
    } catch (const std::exception&) {
      return lane;
    }
  }
  return threads;
}

template <class Lazy>
void Crew<Lazy>::forget_workers() {
  for (int lane = 0; lane < size_; ++lane) std::construct_at(&lane_at(lane));
  std::construct_at(&failure_);
  failed_ = false;
  round_ = 0;
}

template <class Lazy>
std::exception_ptr Crew<Lazy>::run_round(Range tasks, TaskRef task) {
  constexpr Ticket one_round = most_tasks + 1;
  const Ticket between_rounds = round_.load(std::memory_order_relaxed) + one_round;
  const Ticket round = between_rounds + static_cast<Ticket>(tasks.size());
  const int lanes = lanes_in_use(round);
  task_ = &task;
  first_task_ = tasks.begin;
  lane_at(0).claimed.store(between_rounds + 1, std::memory_order_relaxed);  // the first task is the caller's
  round_ = round;
  for (int lane = 1; lane < lanes; ++lane) lane_at(lane).waiter.wake();

  run_claimed(lane_at(0), 0);
  for (int lane = 0; lane < lanes; ++lane) empty_lane(lane, round);
  for (int lane = 0; lane < lanes; ++lane) {
    Lane& awaited = lane_at(lane);
    awaited.due += static_cast<std::uint64_t>(ceil_div(tasks.size() - lane, size_));
    lane_at(0).waiter.wait_until([&] { return awaited.finished == awaited.due; });
  }
  round_.store(between_rounds, std::memory_order_relaxed);
  if (!failed_) return nullptr;
  failed_ = false;
  return std::exchange(failure_, nullptr);
}

template <class Lazy>
TRAINKERN_DETAIL_NOINLINE void Crew<Lazy>::empty_lane(int lane, Ticket round) {
  Lane& queue = lane_at(lane);
  for (Ticket seen = queue.claimed; round_of(seen) <= round_of(round);) {
    const Index taken = round_of(seen) == round_of(round) ? count_of(seen) : 0;
    const Index task = lane + taken * size_;
    if (task >= count_of(round)) return;
    const Ticket with_this = round_of(round) + static_cast<Ticket>(taken + 1);
    if (!queue.claimed.compare_exchange_weak(seen, with_this)) continue;
    seen = with_this;
    run_claimed(queue, task);
  }
}

template <class Lazy>
TRAINKERN_DETAIL_NOINLINE void Crew<Lazy>::run_claimed(Lane& lane, Index task) {
  try {
    (*task_)(first_task_ + task);
  } catch (...) {
    if (!failed_.exchange(true)) failure_ = std::current_exception();
  }
  ++lane.finished;
  lane_at(0).waiter.wake();
}

template <class Lazy>
void Crew<Lazy>::work(int own) {
  // Looking at the other lanes takes their cache lines, which a round that is about to end does not repay.
  constexpr std::chrono::microseconds wait_before_helping{2};
  for (Ticket round = 0;;) {
    const Ticket last = round;
    lane_at(own).waiter.wait_until([&] {
      round = round_;
      return round == shutdown_ticket || (round != last && count_of(round) > own);
    });
    if (round == shutdown_ticket) return;
    empty_lane(own, round);
    if (spin_until([&] { return round_ != round; }, wait_before_helping)) continue;
    const int lanes = lanes_in_use(round);
    for (int i = 1; i < lanes && round_ == round; ++i) empty_lane((own + i) % lanes, round);
  }
}

TRAINKERN_DETAIL_PRECOMPILED(class Crew<>);

}  // namespace detail

/// Threads for the kernels: give it to a Context, or to a whole model with Module::set_context.
///
/// The calling thread works too, and takes over the tasks of a worker that is late. Otherwise task i runs on the same
/// thread in every call. Idle workers sleep after a millisecond. A forked child starts its own at its first call.
class ThreadPool final : public Executor {
 public:
  /// `threads` counts the calling one. Throws Error if it is below 1.
  ///
  /// If the system refuses a thread, the pool has those that it got, and concurrency() says how many.
  explicit ThreadPool(int threads = usable_cores()) : crew_(checked(threads)) {}

  ~ThreadPool() override {
    if (crew_process_ != process_) crew_.forget_workers();
  }

  [[nodiscard]] int concurrency() const override { return crew_.size(); }

  /// It allocates nothing. While one call runs, another, from a task or another thread, runs its tasks by itself.
  ///
  /// If tasks throw, it throws one of their exceptions once none is running. The rest may or may not have run.
  void run(Index n, TaskRef task) override {
    if (n <= 1 || crew_.size() == 1 || !take_crew()) {
      for (Index i = 0; i < n; ++i) task(i);
      return;
    }
    std::exception_ptr failure;
    for (Index first = 0; first < n && !failure; first += Crew::most_tasks)
      failure = crew_.run_round({first, first + std::min(n - first, Crew::most_tasks)}, task);
    busy_in_process_.store(0, std::memory_order_release);
    if (failure) std::rethrow_exception(failure);
  }

 private:
  using Crew = detail::Crew<>;

  static int checked(int threads) {
    if (threads < 1) detail::fail("ThreadPool", "threads is ", threads, ", but must be at least 1");
    return std::min(threads, static_cast<int>(Crew::most_tasks));
  }

  /// False if another call is using the workers. The flag holds the generation of the process, so a call that was
  /// running on another thread at a fork does not block the child.
  bool take_crew() {
    const std::uint64_t process = process_;
    if (busy_in_process_.exchange(process, std::memory_order_acquire) == process) return false;
    if (std::exchange(crew_process_, process) != process) {
      crew_.forget_workers();
      crew_.start_workers(crew_.size());
    }
    return true;
  }

  const std::atomic<std::uint64_t>& process_ = detail::process_generation();
  std::uint64_t crew_process_ = process_;
  std::atomic<std::uint64_t> busy_in_process_ = 0;
  Crew crew_;
};

}  // namespace trainkern
