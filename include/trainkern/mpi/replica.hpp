#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <type_traits>

#include "trainkern/module/module.hpp"
#include "trainkern/mpi/ranks.hpp"

namespace trainkern::detail {

/// Large enough that latency does not count, and far below MPI's int.
inline constexpr Index bucket_bytes = Index{4} << 20;

/// Calls transfer(bucket, count) on the arrays, packed end to end a bucket at a time, and copies back what it leaves.
template <class Transfer>
void pass_through_bucket(const VectorView<std::byte>* arrays, Index array_count, std::byte* bucket,
                         const Transfer& transfer) {
  struct Cursor {
    Index array = 0, offset = 0;
  };
  // Calls copy(own bytes, their place in the bucket, count) until the bucket is full, and returns the bytes used.
  const auto walk = [&](Cursor& at, const auto& copy) {
    Index used = 0;
    while (at.array < array_count && used < bucket_bytes) {
      const VectorView<std::byte> bytes = arrays[at.array];
      const Index count = std::min(bytes.size() - at.offset, bucket_bytes - used);
      copy(bytes.data() + at.offset, bucket + used, count);
      used += count;
      at.offset += count;
      if (at.offset == bytes.size()) at = Cursor{.array = at.array + 1};
    }
    return used;
  };
  const auto pack = [](const std::byte* own, std::byte* sent, Index count) { std::copy_n(own, count, sent); };
  const auto unpack = [](std::byte* own, const std::byte* received, Index count) { std::copy_n(received, count, own); };
  for (Cursor packed, unpacked; packed.array < array_count;) {
    const Index used = walk(packed, pack);
    if (used > 0) transfer(bucket, used);
    walk(unpacked, unpack);
  }
}

/// The parameters of a Module, of which every rank has a copy. The constructor checks that the copies match.
class Replica {
 public:
  Replica(const char* function, Module& module, MPI_Comm comm, const Context& context, int root = 0)
      : ranks_(function, comm), module_(module) {
    Signature signature(root);
    const auto prepare = [&] {
      context_ = with_workspace(module.effective_context(context), own_workspace_);
      ranks_.check_threads(context_);
      ranks_.check.that(root >= 0 && root < ranks_.size(), "root is ", root, ", but there are ", ranks_.size(),
                        " ranks");
      Index gradient_bytes = 0;
      for_each_parameter([&](std::string_view path, const ParameterStorage& parameter) {
        signature.add(path, parameter.rows, parameter.cols, parameter.dtype, parameter.trainable);
        gradient_bytes += parameter.rows * parameter.cols * parameter.type->compute_bytes;
        ++parameter_count_;
      });
      Arena::allocate(*context_.workspace, [&](Arena& arena) {
        written_ = arena.take<std::uint8_t>(parameter_count_);
        arrays_ = arena.take<VectorView<std::byte>>(parameter_count_);
        bucket_ = arena.take<std::byte>(std::min(gradient_bytes, bucket_bytes));
      });
    };
    ranks_.together(prepare, signature);
  }

  void broadcast(int root) {
    Index count = 0;
    for_each_parameter([&](std::string_view /*path*/, ParameterStorage& parameter) {
      ++parameter.changes;
      std::construct_at(arrays_ + count++, parameter.values.data(), parameter.values.size());
    });
    pass_through_bucket(arrays_, count, bucket_,
                        [&](std::byte* bytes, Index size) { ranks_.broadcast(bytes, size, root); });
  }

  /// Each trainable gradient becomes the sum over the ranks, times `factor`.
  void reduce(double factor) {
    agree_on_written_parts();
    reduce_dense<float>(MPI_FLOAT, factor);
    reduce_dense<double>(MPI_DOUBLE, factor);
    for_each_gradient([&](auto& gradient, Index /*i*/) {
      if (gradient.sparse_written()) reduce_sparse(gradient.sparse(), factor);
    });
  }

  [[nodiscard]] const Ranks& ranks() const { return ranks_; }

 private:
  /// The bits of an element of written_: the parts of a gradient that have been written on any rank.
  static constexpr int dense = 1, sparse = 2;

  /// Calls visit(path, storage) for each parameter. A shard has nothing to keep in step: its backward has summed.
  template <class Visit>
  void for_each_parameter(const Visit& visit) {
    for (const auto& [path, weight, parameter, table] : Listing::of(module_)->trainables) {
      if (parameter != nullptr) {
        visit(path, *storage_of(*parameter));
      } else {
        ranks_.check.that(table->is_shard() || !table->trainable(), "the hash table \"", path,
                          "\" would learn apart on each rank: make it a ShardedEmbedding, or freeze it");
      }
    }
  }

  /// Calls visit(gradient, i) with the Gradient of the i-th of those that are not frozen.
  template <class Visit>
  void for_each_gradient(const Visit& visit) {
    Index i = 0;
    for_each_parameter([&](std::string_view /*path*/, const ParameterStorage& parameter) {
      if (!parameter.trainable) return;
      with_compute_type(parameter.dtype,
                        [&]<class C>(C /*zero*/) { visit(static_cast<Gradient<C>&>(*parameter.gradient), i); });
      ++i;
    });
  }

  /// A rank with an empty batch may lack a gradient that others have. It gets one of zeros.
  void agree_on_written_parts() {
    std::fill_n(written_, parameter_count_, std::uint8_t{0});
    for_each_gradient([&](const auto& gradient, Index i) {
      if (gradient.dense_written()) written_[i] |= dense;
      if (gradient.sparse_written()) written_[i] |= sparse;
    });
    const int count = message_count(ranks_.check, parameter_count_, "parameters");
    if (count > 0) ranks_.call(MPI_Allreduce(MPI_IN_PLACE, written_, count, MPI_UINT8_T, MPI_BOR, ranks_.comm()));
    ranks_.together([&] {
      for_each_gradient([&](auto& gradient, Index i) {
        if ((written_[i] & dense) != 0) gradient.prepare_dense();
        if ((written_[i] & sparse) != 0)
          SparseGradientAccess::touch(gradient.sparse(), VectorView<const std::int64_t>());
      });
    });
  }

  template <class C>
  void reduce_dense(MPI_Datatype type, double factor) {
    Index count = 0;
    for_each_gradient([&]<class Other>(Gradient<Other>& gradient, Index i) {
      if (!std::is_same_v<Other, C> || (written_[i] & dense) == 0) return;
      gradient.mark_dense_written();
      std::construct_at(arrays_ + count++, reinterpret_cast<std::byte*>(gradient.prepare_dense().data()),
                        gradient.dense_size() * size_of<C>);
    });
    pass_through_bucket(arrays_, count, bucket_, [&](std::byte* bytes, Index size) {
      const auto values = static_cast<int>(size / size_of<C>);
      ranks_.call(MPI_Allreduce(MPI_IN_PLACE, bytes, values, type, MPI_SUM, ranks_.comm()));
      if (factor != 1) scale_elements(reinterpret_cast<C*>(bytes), values, factor);
    });
  }

  /// Every rank gets the touched rows of every rank, and adds them up in rank order. It reuses the workspace, so
  /// written_, arrays_ and bucket_ are invalid afterwards.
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
      Arena::allocate(*context_.workspace, [&](Arena& arena) {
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
    gradient.accumulate_keys(VectorView<std::int64_t>(ids, total), MatrixView<C>(values, total, cols), context_);
    if (factor != 1) gradient.scale(factor);
  }

  Ranks ranks_;
  Module& module_;
  Workspace own_workspace_;
  Context context_;  // with a workspace
  Index parameter_count_ = 0;
  std::uint8_t* written_ = nullptr;
  VectorView<std::byte>* arrays_ = nullptr;
  std::byte* bucket_ = nullptr;
};

}  // namespace trainkern::detail
