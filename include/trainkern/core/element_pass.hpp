#pragma once

// One pass over many arrays, which threads share in a single round.

#include <algorithm>
#include <array>
#include <cstddef>

#include "trainkern/core/elements.hpp"
#include "trainkern/core/parallel.hpp"

namespace trainkern::detail {

/// Work on `count` elements, any range of which can be done independently.
struct ElementJob {
  /// Returns the range's part of a sum, or 0.
  double (*run)(const ElementJob& job, Range elements);
  void* subject;
  Index count;
  double argument;
};

/// Collects jobs, and runs them on the context's threads when it is full or finished. It allocates nothing.
///
/// Each job is cut into pieces as sum_in_pieces cuts it. The pieces' results are added in order, and then those
/// of the jobs, so the sum does not depend on the threads.
template <class = void>  // so that trainkern::precompiled can hold it
class ElementPass {
 public:
  explicit ElementPass(const Context& context)
      : context_(context), shared_(context.executor != nullptr && context.executor->concurrency() > 1) {}

  [[nodiscard]] const Context& context() const { return context_; }

  /// The job must stay valid until finish(), and must not overlap another.
  TRAINKERN_DETAIL_INLINE void add(const ElementJob& job) {
    if (shared_ || job.count > least_sum_piece) return add_in_pieces(job);
    sum_ += job.run(job, {0, job.count});
  }
  /// The same for a job that gives no sum. On one thread it is not cut up.
  TRAINKERN_DETAIL_INLINE void add_change(const ElementJob& job) {
    if (shared_) return add_in_pieces(job);
    job.run(job, {0, job.count});
  }

  /// Returns the sum of all jobs.
  double finish();

 private:
  static constexpr std::size_t most_jobs = 256;
  static constexpr Index most_pieces = 8 * most_sum_pieces;
  static constexpr Index task_size = 16384;  // the fewest elements that are worth a thread

  struct Entry {
    ElementJob job;
    Index start, first_piece;  // among those of all entries
    Index piece_size;
  };

  void add_in_pieces(ElementJob job);
  void run_share(Range elements);

  Context context_;
  bool shared_;
  double sum_ = 0;
  std::size_t jobs_ = 0;
  Index elements_ = 0, pieces_ = 0;
  std::array<Entry, most_jobs> entries_;
  std::array<double, most_pieces> results_;
};

template <class Lazy>
TRAINKERN_DETAIL_NOINLINE void ElementPass<Lazy>::add_in_pieces(ElementJob job) {
  if (!shared_) {
    sum_ += sum_in_pieces(job.count, [&](Range piece) { return job.run(job, piece); });
    return;
  }
  if (job.count == 0) return;
  const Index piece_size = sum_piece_size(job.count);
  const Index pieces = ceil_div(job.count, piece_size);
  if (jobs_ == most_jobs || pieces_ + pieces > most_pieces) finish();
  entries_[jobs_++] = Entry{.job = job, .start = elements_, .first_piece = pieces_, .piece_size = piece_size};
  elements_ += job.count;
  pieces_ += pieces;
}

template <class Lazy>
TRAINKERN_DETAIL_NOINLINE double ElementPass<Lazy>::finish() {
  if (jobs_ == 0) return sum_;
  const Sharing sharing{.size = elements_, .tasks = task_count(context_, elements_, task_size)};
  for_each_share(context_, sharing, [&](Range elements) { run_share(elements); });
  for (std::size_t i = 0; i < jobs_; ++i) {
    // The pieces come up in the order in which their results are stored.
    const double* result = results_.data() + entries_[i].first_piece;
    sum_ += sum_in_pieces(entries_[i].job.count, [&](Range /*piece*/) { return *result++; });
  }
  jobs_ = 0;
  elements_ = pieces_ = 0;
  return sum_;
}

/// A task takes the pieces that start in its share.
template <class Lazy>
void ElementPass<Lazy>::run_share(Range elements) {
  for (std::size_t i = 0; i < jobs_ && entries_[i].start < elements.end; ++i) {
    const auto& [job, start, first_piece, piece_size] = entries_[i];
    const Index end = std::min(job.count, elements.end - start);
    Index piece = elements.begin > start ? ceil_div(elements.begin - start, piece_size) : 0;
    for (; piece * piece_size < end; ++piece) {
      const Range range{piece * piece_size, std::min(job.count, (piece + 1) * piece_size)};
      results_.data()[first_piece + piece] = job.run(job, range);
    }
  }
}

TRAINKERN_DETAIL_PRECOMPILED(class ElementPass<>);

/// The job that calls change(values, count, argument) on the parts of an array.
template <auto change, class T>
ElementJob changing(T* values, Index count, double argument = 0) {
  const auto run = [](const ElementJob& job, Range elements) {
    change(static_cast<T*>(job.subject) + elements.begin, elements.size(), job.argument);
    return 0.0;
  };
  return {.run = run, .subject = values, .count = count, .argument = argument};
}

/// The job whose sum is that of the squares of an array.
template <class T>
ElementJob squaring(const T* values, Index count) {
  const auto run = [](const ElementJob& job, Range piece) {
    return sum_of_squares(static_cast<const T*>(job.subject) + piece.begin, piece.size());
  };
  return {.run = run, .subject = const_cast<T*>(values), .count = count, .argument = 0};
}

}  // namespace trainkern::detail
