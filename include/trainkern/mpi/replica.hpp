#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <new>
#include <string>
#include <type_traits>

#include "trainkern/mpi/sharded_embedding.hpp"

namespace trainkern::detail {

/// Large enough that latency does not count, and far below MPI's int.
inline constexpr Index bucket_bytes = Index{4} << 20;

template <class U>
struct MemoryRun {
  U* data;
  Index size;
};

/// Packs spans into a bucket, calls transfer(bucket, count) whenever it is full, and unpacks it again.
template <class U, class Transfer>
void pass_through_bucket(const MemoryRun<U>* spans, Index count, U* bucket, const Transfer& transfer) {
  struct Position {
    Index span = 0, offset = 0;
  };
  const auto walk = [&](Position& at, const auto& copy) {
    Index used = 0;
    while (at.span < count && used < bucket_bytes / size_of<U>) {
      const MemoryRun<U> span = spans[at.span];
      const Index size = std::min(span.size - at.offset, bucket_bytes / size_of<U> - used);
      copy(span.data + at.offset, bucket + used, size);
      used += size;
      at = at.offset + size < span.size ? Position{at.span, at.offset + size} : Position{at.span + 1, 0};
    }
    return used;
  };
  for (Position packed, unpacked; packed.span < count;) {
    transfer(bucket, static_cast<int>(walk(packed, [](U* own, U* sent, Index n) { std::copy_n(own, n, sent); })));
    walk(unpacked, [](U* own, U* received, Index n) { std::copy_n(received, n, own); });
  }
}

/// The parameters of a Module, of which every rank has a copy. The constructor checks that the copies match,
/// and takes the scratch to send them.
class Replica {
 public:
  Replica(const char* function, Module& module, MPI_Comm comm, const Context& context, int root = 0)
      : ranks_(function, comm), module_(module), workspace_(workspace_or(context, own_)) {
    Signature signature(root);
    ranks_.together(
        [&] {
          ranks_.check.that(root >= 0 && root < ranks_.size(), "root is ", root, ", but there are ", ranks_.size(),
                            " ranks");
          module.for_each_module([&](const std::string& path, const Module& part) {
            const bool local = dynamic_cast<const KeyedTable*>(&part) != nullptr && !is_sharded(part);
            ranks_.check.that(!local || !part.trainable(), "the hash table \"", path,
                              "\" would learn apart on each rank: make it a ShardedEmbedding, or freeze it");
          });
          Index bytes = 0;
          module.for_each_parameter([&]<class T>(const std::string& path, const Parameter<T>& parameter) {
            signature.add(path, parameter.rows(), parameter.cols(), info_of(dtype_of<T>()).name, parameter.trainable());
            bytes += parameter.size() * size_of<Compute<T>>;
            ++count_;
          });
          Arena::allocate(workspace_, [&](Arena& arena) {
            kinds_ = arena.take<std::uint8_t>(count_);
            spans_ = arena.take<MemoryRun<std::byte>>(count_);
            bucket_ = arena.take<std::byte>(std::min(bytes, bucket_bytes));
          });
        },
        signature);
  }

  void broadcast(int root) {
    auto* const spans = static_cast<MemoryRun<std::byte>*>(spans_);
    Index count = 0;
    module_.for_each_parameter([&]<class T>(Parameter<T>& parameter) {
      new (spans + count++)
          MemoryRun<std::byte>{reinterpret_cast<std::byte*>(parameter.edit().data()), parameter.size() * size_of<T>};
    });
    pass_through_bucket(spans, count, static_cast<std::byte*>(bucket_),
                        [&](std::byte* bytes, int size) { ranks_.broadcast(bytes, size, root); });
  }

  /// Each trainable gradient becomes the sum over the ranks, times `factor`.
  void reduce(double factor) {
    agree_on_kinds();
    reduce_dense<float>(MPI_FLOAT, factor);
    reduce_dense<double>(MPI_DOUBLE, factor);
    module_.for_each_parameter([&](auto& parameter) {
      if (parameter.trainable() && parameter.has_sparse_grad()) reduce_sparse(parameter.sparse_grad(), factor);
    });
  }

  [[nodiscard]] const Ranks& ranks() const { return ranks_; }

 private:
  /// A rank with an empty batch may lack a gradient that others have.
  void agree_on_kinds() {
    constexpr int dense = 1, sparse = 2;
    std::uint8_t* kind = kinds_;
    module_.for_each_parameter([&](const auto& parameter) {
      const int kinds = (parameter.has_grad() ? dense : 0) | (parameter.has_sparse_grad() ? sparse : 0);
      *kind++ = static_cast<std::uint8_t>(parameter.trainable() ? kinds : 0);
    });
    const int count = message_count(ranks_.check, count_, "parameters");
    if (count > 0) ranks_.call(MPI_Allreduce(MPI_IN_PLACE, kinds_, count, MPI_UINT8_T, MPI_BOR, ranks_.comm()));
    kind = kinds_;
    ranks_.together([&] {
      module_.for_each_parameter([&](auto& parameter) {
        if ((*kind & dense) != 0) static_cast<void>(parameter.grad());
        if ((*kind++ & sparse) != 0) static_cast<void>(parameter.sparse_grad());
      });
    });
  }

  template <class C>
  void reduce_dense(MPI_Datatype type, double factor) {
    auto* const spans = static_cast<MemoryRun<C>*>(spans_);
    Index count = 0;
    module_.for_each_parameter([&]<class T>(Parameter<T>& parameter) {
      if constexpr (std::is_same_v<Compute<T>, C>) {
        if (parameter.trainable() && parameter.has_grad())
          new (spans + count++) MemoryRun<C>{parameter.grad().data(), parameter.size()};
      }
    });
    pass_through_bucket(spans, count, static_cast<C*>(bucket_), [&](C* values, int size) {
      if (size > 0) ranks_.call(MPI_Allreduce(MPI_IN_PLACE, values, size, type, MPI_SUM, ranks_.comm()));
      if (factor != 1) scale_elements(values, size, factor);
    });
  }

  /// Every rank gets the touched rows of every rank, and adds them up in rank order. It takes the scratch over.
  template <class C>
  void reduce_sparse(SparseGradient<C>& gradient, double factor) {
    const Index total = ranks_.sum(gradient.size()), cols = gradient.cols();
    RankRows layout;
    std::int64_t* ids = nullptr;
    C* values = nullptr;
    ranks_.together([&] {
      message_count(ranks_.check, total, "rows");
      message_count(ranks_.check, cols * size_of<C>, "bytes a row");
      const auto room = static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(total)));
      Arena::allocate(workspace_, [&](Arena& arena) {
        layout.allocate(arena, ranks_);
        ids = arena.take<std::int64_t>(room);
        values = arena.take<C>(room * cols);
      });
      SparseGradientAccess::reserve(gradient, total);
    });
    const auto own = static_cast<int>(gradient.size());
    ranks_.call(MPI_Allgather(&own, 1, MPI_INT, layout.counts, 1, MPI_INT, ranks_.comm()));
    layout.set_starts(ranks_);
    const auto gather_rows = [&](const void* from, void* to, Index row_bytes) {
      if (total * row_bytes == 0) return;
      const RowType row(ranks_, row_bytes);
      ranks_.call(MPI_Allgatherv(from, own, row.get(), to, layout.counts, layout.starts, row.get(), ranks_.comm()));
    };
    gather_rows(gradient.ids().data(), ids, size_of<std::int64_t>);
    gather_rows(gradient.values().data(), values, cols * size_of<C>);
    gradient.clear();
    gradient.accumulate_keys(VectorView<std::int64_t>(ids, total), MatrixView<C>(values, total, cols));
    if (factor != 1) gradient.scale(factor);
  }

  Ranks ranks_;
  Module& module_;
  Workspace own_;
  Workspace& workspace_;
  Index count_ = 0;
  std::uint8_t* kinds_ = nullptr;
  void* spans_ = nullptr;
  void* bucket_ = nullptr;
};

}  // namespace trainkern::detail
