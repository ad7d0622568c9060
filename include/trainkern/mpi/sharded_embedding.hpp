#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "trainkern/layers/embedding/hash_embedding_layer.hpp"
#include "trainkern/mpi/route.hpp"

namespace trainkern {
namespace detail {

/// What sharded checkpoints need of a ShardedEmbedding of any scalar type.
struct Shard {
  virtual ~Shard() = default;

  MPI_Comm comm = MPI_COMM_NULL;
  /// During a load from several files: this table's part of each but the first.
  std::vector<StateReader> further_files = {};
};

}  // namespace detail

/// A hash table spread over the ranks of a communicator: each key lives on one, in its HashEmbedding, table().
///
/// The constructor, forward, lookup, backward and total_size are collective: all ranks call them in the same
/// order, if need be with an empty batch. Bad input on one rank throws Error on all, with that rank's message
/// and with nothing changed. As a Module it is a HashEmbeddingLayer: Adam, or step(), updates the local keys.
template <class T>
class ShardedEmbedding : public detail::HashModule<T>, public detail::Shard {
  using C = Compute<T>;

 public:
  /// All ranks give the same arguments; max_rows holds for each. The communicator must outlive the calls.
  ShardedEmbedding(MPI_Comm communicator, Index cols, const HashEmbeddingOptions& options = {})
      : detail::HashModule<T>(agreed_cols(communicator, cols, options), options, detail::Spread::sharded) {
    const detail::Ranks ranks("ShardedEmbedding", communicator);
    comm = communicator;
    rank_ = ranks.rank();
    rank_count_ = ranks.size();
  }

  /// For training: out.row(i) = the weights of keys[i], which its owner inserts if need be.
  ///
  /// out is keys x cols, in T or Compute<T>. Throws Error on a shape mismatch or if a shard cannot grow.
  template <class Keys = detail::Absent, class Out = detail::Absent>
  void forward(const Keys& keys, Out&& out, const Context& context = {}) {
    fetch("ShardedEmbedding::forward", this->inserts(), keys, std::forward<Out>(out), context);
  }

  /// For evaluation: as forward, but a key that is not there gives zeros.
  template <class Keys = detail::Absent, class Out = detail::Absent>
  void lookup(const Keys& keys, Out&& out, const Context& context = {}) {
    fetch("ShardedEmbedding::lookup", false, keys, std::forward<Out>(out), context);
  }

  /// Merges d_out (keys x cols, in Compute<T>) by key and sends it to the owners, which add it up in rank order.
  ///
  /// The gradients of the ranks are summed, not averaged. Throws Error on a shape mismatch.
  template <class Keys = detail::Absent, class DOut = detail::Absent>
  void backward(const Keys& keys, const DOut& d_out, const Context& context = {}) {
    const detail::Ranks ranks("ShardedEmbedding::backward", comm);
    decltype(detail::read_keys(keys)) batch;
    MatrixView<const C> grads;
    ranks.together(
        [&] {
          batch = detail::read_keys(keys);
          grads = detail::view_of<MatrixView<const C>>(d_out);
          check_batch(ranks, batch, "d_out", grads, context);
        },
        signature(this->trainable()));
    if (!this->trainable()) return;
    if (rank_count_ == 1) return this->own_gradient().accumulate_keys(batch, grads);

    // After a forward on the same keys everywhere, the owners know them already.
    if (ranks.sum(route_.serves(batch) ? 0 : 1) > 0) {
      ranks.together([&] { route_.sort(ranks, batch); });
      route_.lay(ranks);
    }
    const auto owned = route_.owned_keys();
    MatrixView<C> merged;
    ranks.together([&] {
      merged = make_rows<C>();
      detail::SparseGradientAccess::reserve(this->own_gradient(), owned.size());
    });
    merge(grads, merged, context);
    route_.to_owners(ranks, merged.data(), this->cols());
    this->own_gradient().accumulate_keys(owned, MatrixView<C>(merged.data(), owned.size(), this->cols()));
  }

  /// The keys of all ranks.
  [[nodiscard]] Index total_size() const {
    const detail::Ranks ranks("ShardedEmbedding::total_size", comm);
    ranks.vote(nullptr);
    return ranks.sum(this->table().size());
  }

  /// The rank on which a key lives.
  [[nodiscard]] int owner(std::int64_t key) const { return detail::owner_of(key, rank_count_); }
  /// The keys, rows and gradients that this rank has sent to others so far.
  [[nodiscard]] std::int64_t bytes_sent() const { return route_.bytes_sent(); }
  /// The memory of this rank's shard and message buffers.
  [[nodiscard]] Index bytes() const { return this->table().bytes() + route_.bytes() + messages_.bytes(); }

 private:
  using detail::Shard::comm;
  using detail::Shard::further_files;

  static Index agreed_cols(MPI_Comm communicator, Index cols, const HashEmbeddingOptions& options) {
    const detail::Ranks ranks("ShardedEmbedding", communicator);
    detail::Signature signature(cols, detail::dtype_of<T>(), options.initial_range);
    const AdamOptions adam = detail::adam_options_of(options);
    detail::AdamRule::for_each_option(adam, [&](const char* /*name*/, auto field) { signature.add(field); });
    ranks.together(
        [&] {
          const HashEmbedding<T> trial(cols, options);
          detail::message_count(ranks.check, cols * detail::size_of<C>, "bytes a row");
        },
        signature);
    return cols;
  }

  [[nodiscard]] detail::Signature signature(bool training) const {
    return detail::Signature(this->cols(), detail::dtype_of<T>(), this->table().options().seed, training);
  }

  template <class Key, class U>
  void check_batch(const detail::Ranks& ranks, VectorView<const Key> keys, const char* name, MatrixView<U> rows,
                   const Context& context) const {
    detail::check_context(ranks.check.function, context);
    ranks.check.given("keys", keys);
    ranks.check.required(name, rows, keys.size(), this->cols());
    ranks.check.apart({{name, rows}}, {{"keys", keys}});
  }

  /// A row for each place of the route. Weights and gradients take turns in one buffer, which keeps it in the cache.
  template <class U>
  MatrixView<U> make_rows() {
    messages_.resize(route_.size() * this->cols() * detail::size_of<U>);
    return {reinterpret_cast<U*>(messages_.data()), route_.size(), this->cols()};
  }

  template <class Keys, class Out>
  void fetch(const char* function, bool insert, const Keys& keys, Out&& out, const Context& context) {
    detail::assert_lookup_types<T, detail::ScalarOf<Out, T>>();
    const detail::Ranks ranks(function, comm);
    decltype(detail::read_keys(keys)) batch;
    MatrixView<detail::ScalarOf<Out, T>> to;
    ranks.together(
        [&] {
          batch = detail::read_keys(keys);
          to = detail::write_matrix<T>(std::forward<Out>(out));
          check_batch(ranks, batch, "out", to, context);
          if (rank_count_ == 1) return this->look_up(insert, batch, to, context);
          route_.sort(ranks, batch);
        },
        signature(insert));
    if (rank_count_ == 1) return;
    route_.lay(ranks);
    const MatrixView<T> rows = serve(ranks, insert, context);
    route_.from_owners(ranks, rows.data(), this->cols());
    detail::gather_all(detail::NamedRows<T, Index>{rows, route_.places()}, to, context);
  }

  /// The route's rows, with the first part filled. No shard takes a key until every shard has room for its own.
  MatrixView<T> serve(const detail::Ranks& ranks, bool insert, const Context& context) {
    const auto owned = route_.owned_keys();
    detail::PlannedInserts planned;
    MatrixView<T> rows;
    ranks.together([&] {
      rows = make_rows<T>();
      if (insert) planned = detail::HashEmbeddingAccess::plan(this->table(), ranks.check, owned, context);
    });
    const MatrixView<T> served(rows.data(), owned.size(), this->cols());
    if (insert) {
      detail::HashEmbeddingAccess::insert_and_gather(this->table(), planned, served, context);
    } else {
      this->table().lookup(owned, served, context);
    }
    return rows;
  }

  /// Sums the gradients of each distinct key, in input order, into its place in `merged`.
  void merge(MatrixView<const C> grads, MatrixView<C> merged, const Context& context) {
    const detail::IdGroups& groups = route_.groups();
    detail::for_each_share(context, detail::row_sharing(context, groups.size(), this->cols()),
                           [&](detail::Range share) {
                             detail::dispatch(context.isa, [&](auto target) {
                               sum_groups(target, grads, groups, share, route_.places().data(), merged);
                             });
                           });
  }

  void load_state(StateReader& reader) override {
    std::vector<StateReader> files{reader};
    files.insert(files.end(), further_files.begin(), further_files.end());
    detail::load_hash_table(this->table(), files, [this](std::int64_t key) { return owner(key) == rank_; });
  }

  int rank_ = 0, rank_count_ = 1;
  detail::Route route_;
  detail::Buffer<std::byte> messages_;
};

}  // namespace trainkern
