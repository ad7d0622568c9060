#pragma once

// The ids and gradients of one lazy step, for one table or many, and how threads share them.

#include <algorithm>
#include <bit>
#include <cstdint>
#include <new>

#include "trainkern/rules/rule.hpp"
#include "trainkern/sparse/cpu/id_parts.hpp"
#include "trainkern/sparse/cpu/rows.hpp"

namespace trainkern::detail {

/// The gradient of each position of a batch, which need not have a row of its own.
template <class C>
struct PositionGradients {
  MatrixView<const C> rows;
  Position* bags = nullptr;        ///< The row of each position. Without it, position i has row i.
  C* factors = nullptr;            ///< Of each position's row. Without them, 1.
  MatrixView<Index> winners = {};  ///< If given, an element of `rows` goes only to the position named here.
  bool in_id_order = false;        ///< The rows are the caller's own, one for each id.

  [[nodiscard]] TRAINKERN_DETAIL_INLINE Index row_of(Position position) const {
    return bags != nullptr ? bags[position] : position;
  }
  /// Whether a position's gradient is its row as it stands.
  [[nodiscard]] TRAINKERN_DETAIL_INLINE bool plain() const { return factors == nullptr && !winners.given(); }
};

/// One table's share of a step.
template <class C>
struct TableBatch {
  IdParts ids = {};
  PositionGradients<C> gradients = {};
  RuleStep step = {};
};

/// The most groups of equal ids that go through the stages of an update together.
inline constexpr Index update_block = 4;

/// What a task needs for one part at a time.
template <class C>
struct MergeScratch {
  C* sum = nullptr;  ///< A row for each group of a block, and one more for sum_group.
  Position* buckets = nullptr;
  Index bucket_count = 0;

  [[nodiscard]] IdChains chains_of(const IdPart& part, bool unique) const {
    IdChains chains(part.ids, part.size, part.links, part.firsts);
    if (unique) {
      chains.make_singletons();
    } else {
      chains.link(buckets, std::min(bucket_count, IdChains::buckets_for(part.size)));
    }
    return chains;
  }
};

/// The sizes of one table's share of a step.
struct BatchShape {
  Index ids = 0, cols = 0;

  /// In elements.
  [[nodiscard]] Index cost() const { return ids * (cols + row_miss_cost); }
};

/// The ids and gradients of one step, in scratch memory. Each part of each table is a job, and threads take jobs until
/// none is left.
template <class C>
class SparseBatch {
 public:
  struct Job {
    Index table = 0, part = 0;
  };

  /// shape_of(table) is a BatchShape. `unique` promises that the ids of a table differ.
  template <class ShapeOf>
  void allocate(Arena& arena, Index tables, const ShapeOf& shape_of, bool unique, const Context& context) {
    Index total_cost = 0;
    for (Index table = 0; table < tables; ++table) total_cost += shape_of(table).cost();
    tasks_ = task_count(context, total_cost, row_task_size);
    // Among many tables, those that are large are cut finer, so that the last job keeps no thread waiting for long.
    const Index jobs_wanted = tables == 1 || tasks_ == 1 ? tasks_ : 4 * tasks_;
    const Index job_cost = ceil_div(total_cost + 1, jobs_wanted);

    tables_ = arena.take<TableBatch<C>>(tables);
    table_count_ = tables;
    job_count_ = 0;
    BatchShape largest;
    for (Index table = 0; table < tables; ++table) {
      const BatchShape shape = shape_of(table);
      const Index parts = parts_for(shape, job_cost, tables == 1 ? tasks_ : 1);
      TableBatch<C> batch;
      batch.ids.allocate(arena, shape.ids, parts, unique);
      if (tables_ != nullptr) new (tables_ + table) TableBatch<C>(batch);
      job_count_ += parts;
      largest = BatchShape{.ids = std::max(largest.ids, shape.ids / parts), .cols = std::max(largest.cols, shape.cols)};
    }
    jobs_ = arena.take<Job>(job_count_);
    if (jobs_ != nullptr) list_jobs();

    // The gap keeps a core's prefetcher off the next task's row.
    sum_stride_ = spread_stride<C>((update_block + 1) * largest.cols + 256);
    sums_ = arena.take<C>(tasks_ * sum_stride_);
    bucket_count_ = unique ? 0 : buckets_for(largest.ids);
    buckets_ = arena.take<Position>(tasks_ * bucket_count_);
  }

  [[nodiscard]] TableBatch<C>& table(Index number) const { return tables_[number]; }
  [[nodiscard]] MergeScratch<C> scratch(Index task) const {
    return {
        .sum = sums_ + task * sum_stride_, .buckets = buckets_ + task * bucket_count_, .bucket_count = bucket_count_};
  }

  /// Splits each table's ids, at ids_of(table), into its parts. It drops those for which keep(id) is false.
  template <class IdsOf, class Keep>
  void partition(const IdsOf& ids_of, const Keep& keep, const Context& context) const {
    const auto by_hash = [](const TableBatch<C>& batch) { return batch.ids.by_hash(); };
    if (std::any_of(tables_, tables_ + table_count_, by_hash)) {
      for_each_job(context, [&](Job job, Index /*task*/) {
        tables_[job.table].ids.count_chunk(job.part, ids_of(job.table), keep);
      });
      for (Index table = 0; table < table_count_; ++table) tables_[table].ids.counts_to_offsets();
    }
    for_each_job(context, [&](Job job, Index /*task*/) {
      tables_[job.table].ids.scatter_chunk(job.part, ids_of(job.table), keep);
    });
  }

  /// Calls work(job, task) on the context's threads.
  template <class Work>
  void for_each_job(const Context& context, const Work& work) const {
    share_jobs(context, tasks_, job_count_, [&](Index job, Index task) { work(jobs_[job], task); });
  }

 private:
  /// Collisions cost less than cache misses, so the buckets shrink to fit the cache, but not below one for each id.
  static Index buckets_for(Index ids) {
    const auto one_for_each = static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(ids)));
    return std::min(IdChains::buckets_for(ids), std::max(IdChains::buckets_that_fit_cache(), one_for_each));
  }

  /// A part is small enough for its buckets to fit the cache.
  static Index parts_for(const BatchShape& shape, Index job_cost, Index multiple) {
    const Index wanted =
        std::max(ceil_div(shape.cost(), job_cost), ceil_div(shape.ids, IdChains::buckets_that_fit_cache()));
    return std::clamp<Index>(round_up(wanted, multiple), 1, IdParts::most_parts);
  }

  void list_jobs() const {
    Job* job = jobs_;
    for (Index table = 0; table < table_count_; ++table) {
      for (Index part = 0; part < tables_[table].ids.parts(); ++part) new (job++) Job{.table = table, .part = part};
    }
  }

  TableBatch<C>* tables_ = nullptr;
  Job* jobs_ = nullptr;
  Index table_count_ = 0, job_count_ = 0, tasks_ = 1;
  C* sums_ = nullptr;
  Position* buckets_ = nullptr;
  Index sum_stride_ = 0, bucket_count_ = 0;
};

}  // namespace trainkern::detail
