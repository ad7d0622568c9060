#pragma once

#include <chrono>
#include <cstdint>
#include <utility>

#include "trainkern/layers/embedding/hash_embedding_layer.hpp"
#include "trainkern/mpi/route.hpp"

namespace trainkern {
namespace detail {

/// What sharded checkpoints need of a ShardedEmbedding of any scalar type.
struct TableOnRanks {
  virtual ~TableOnRanks() = default;

  MPI_Comm comm = MPI_COMM_NULL;
  /// The same on all ranks, and another for each table, so that ranks notice if they call different ones.
  std::int64_t identity = 0;
};

}  // namespace detail

/// A hash table spread over the ranks of a communicator: each key lives on one, in its HashEmbedding, table().
///
/// The constructor, forward, lookup, backward and total_size are collective: all ranks call them in the same
/// order, if need be with an empty batch. Bad input on one rank throws Error on all, with that rank's message
/// and with nothing changed. As a Module it is a HashEmbeddingLayer: an optimizer updates the local keys.
template <class T, class Options = AdamOptions>
class ShardedEmbedding : public detail::HashModule<T, Options>, public detail::TableOnRanks {
  using C = Compute<T>;
  using TableOptions = detail::HashOptionsFor<Options>;

 public:
  /// max_rows, evict_when_full and admission_bytes apply to each rank's shard. The ranks may differ in the first two,
  /// and in no other argument. The communicator must outlive the calls.
  ///
  /// Throws Error if MPI is not running, on invalid options, or if the ranks differ in cols.
  ShardedEmbedding(MPI_Comm communicator, Index cols, const TableOptions& options = {})
      : ShardedEmbedding(agree(communicator, cols, options), cols, options) {}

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
    Context effective;
    ranks.together(
        [&] {
          effective = this->effective_context(context);
          batch = detail::read_keys(keys);
          grads = detail::view_of<MatrixView<const C>>(d_out);
          check_batch(ranks, batch, "d_out", grads, effective);
        },
        signature(this->trainable()));
    if (!this->trainable()) return;
    if (ranks.size() == 1) return this->collect(batch, grads, effective);

    // After a forward on the same keys everywhere, the owners know them already.
    if (!ranks.all(route_.is_for(batch))) {
      ranks.together([&] { route_.group_by_owner(ranks, batch); });
      route_.send_keys(ranks);
    }
    const auto owned = route_.owned_keys();
    MatrixView<C> merged;
    ranks.together([&] {
      merged = make_rows<C>();
      sums_.resize_for_overwrite(merge_sharing(effective).tasks * 2 * this->cols());
      detail::SparseGradientAccess::reserve(this->own_gradient(), owned.size());
    });
    merge(grads, merged, effective);
    route_.to_owners(ranks, merged.data(), this->cols());
    this->collect(owned, MatrixView<const C>(merged.data(), owned.size(), this->cols()), effective);
    share_largest_gradient(ranks, effective);
  }

  /// The number of keys on all ranks together.
  [[nodiscard]] Index total_size() const {
    const detail::Ranks ranks("ShardedEmbedding::total_size", comm);
    ranks.check_all_ranks(nullptr, detail::Signature(identity));
    return ranks.sum(this->table().size());
  }

  /// The rank on which a key lives.
  [[nodiscard]] int owner(std::int64_t key) const { return detail::owner_of(key, this->shard().ranks); }
  /// The bytes of keys, rows and gradients that this rank has sent to others so far.
  [[nodiscard]] std::int64_t bytes_sent() const { return route_.bytes_sent(); }
  /// The memory of this rank's shard and message buffers.
  [[nodiscard]] Index bytes() const { return this->table().bytes() + route_.bytes() + messages_.bytes(); }

 private:
  using detail::TableOnRanks::comm;
  using detail::TableOnRanks::identity;

  struct Agreement {
    MPI_Comm comm;
    detail::Shard shard;
    std::int64_t identity;
  };

  ShardedEmbedding(const Agreement& agreement, Index cols, const TableOptions& options)
      : detail::HashModule<T, Options>(cols, options, agreement.shard) {
    comm = agreement.comm;
    identity = agreement.identity;
  }

  /// A table's identity is the time at which rank 0 made it.
  static Agreement agree(MPI_Comm communicator, Index cols, const TableOptions& options) {
    const detail::Ranks ranks("ShardedEmbedding", communicator);
    using Rule = detail::RuleFor<Options>;
    const Options update = detail::rule_options_of(options);
    detail::Signature signature(cols, detail::dtype_of<T>(), options.initial_range);
    signature.add(Rule::kind.name, options.padding_key.has_value(), options.padding_key.value_or(0));
    signature.add(options.admit_after, options.admission_bytes);
    Rule::for_each_option(update, [&](const char* /*name*/, auto field) { signature.add(field); });
    ranks.together(
        [&] {
          const HashEmbedding<T, Options> trial(cols, options);
          detail::check_no_update_options(ranks.check, update);
          detail::message_count(ranks.check, cols * detail::size_of<C>, "bytes a row");
        },
        signature);
    std::int64_t now = std::chrono::steady_clock::now().time_since_epoch().count();
    ranks.broadcast(&now, 1, 0);
    return {.comm = communicator, .shard = {.rank = ranks.rank(), .ranks = ranks.size()}, .identity = now};
  }

  [[nodiscard]] detail::Signature signature(bool training) const {
    const TableOptions& options = this->table().options();
    return detail::Signature(identity, options.seed, options.admit_after, training);
  }

  template <class Key, class U>
  void check_batch(const detail::Ranks& ranks, VectorView<const Key> keys, const char* name, MatrixView<U> rows,
                   const Context& context) const {
    detail::check_context(ranks.check.function, context);
    ranks.check_threads(context);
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
  void fetch(const char* function, bool insert, const Keys& keys, Out&& out, const Context& given) {
    detail::assert_lookup_types<T, detail::ScalarOf<Out, T>>();
    const detail::Ranks ranks(function, comm);
    this->settle_seed();
    decltype(detail::read_keys(keys)) batch;
    MatrixView<detail::ScalarOf<Out, T>> to;
    Context context;
    ranks.together(
        [&] {
          context = this->effective_context(given);
          batch = detail::read_keys(keys);
          to = detail::write_matrix<T>(std::forward<Out>(out));
          check_batch(ranks, batch, "out", to, context);
          if (ranks.size() == 1) return this->look_up(insert, batch, to, context);
          route_.group_by_owner(ranks, batch);
        },
        signature(insert));
    if (ranks.size() == 1) return;
    route_.send_keys(ranks);
    const MatrixView<T> rows = serve(ranks, insert, context);
    route_.from_owners(ranks, rows.data(), this->cols());
    detail::gather_all(detail::NamedRows<T, Index>{rows, route_.places()}, to, context);
  }

  /// The route's rows, with the first part filled. No shard takes a key until every shard has room for its own.
  MatrixView<T> serve(const detail::Ranks& ranks, bool insert, const Context& context) {
    const auto owned = route_.owned_keys();
    HashEmbedding<T, Options>& table = this->table();
    const bool counts = insert && table.options().admit_after > 1;
    const std::int64_t* const repeats = counts ? route_.send_repeats(ranks) : nullptr;
    detail::PlannedInserts planned;
    MatrixView<T> rows;
    ranks.together([&] {
      rows = make_rows<T>();
      if (insert) planned = table.plan_inserts(ranks.check, owned, table.admission(repeats), context);
    });
    const MatrixView<T> served(rows.data(), owned.size(), this->cols());
    if (insert) {
      table.insert_and_gather(planned, served, context);
    } else {
      table.lookup(owned, served, context);
    }
    return rows;
  }

  /// A step does not communicate, so it must know beforehand whether another rank will refuse its gradient.
  void share_largest_gradient(const detail::Ranks& ranks, const Context& context) {
    const MatrixView<const C> values = this->gradient().values();
    const C own = detail::largest_magnitude_on(context.isa, values.data(), values.size());
    this->set_largest_gradient_on_any_rank(static_cast<C>(ranks.largest(own)));
  }

  [[nodiscard]] detail::Sharing merge_sharing(const Context& context) const {
    return detail::row_sharing(context, route_.groups().size(), this->cols());
  }

  /// Sums the gradients of each distinct key, in input order, into its place in `merged`.
  void merge(MatrixView<const C> grads, MatrixView<C> merged, const Context& context) {
    detail::for_each_share(context, merge_sharing(context), [&](detail::Share share) {
      C* const scratch = sums_.data() + share.task * 2 * this->cols();
      detail::sum_groups_on(context.isa, grads, route_.groups(), share, route_.places().data(), merged, scratch);
    });
  }

  detail::Route route_;
  detail::Buffer<std::byte> messages_;
  detail::Buffer<C> sums_;  // the scratch of group_sum, for each task
};

}  // namespace trainkern
