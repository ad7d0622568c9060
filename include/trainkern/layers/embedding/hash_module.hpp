#pragma once

#include <string>
#include <utility>

#include "trainkern/layers/embedding/hash_state.hpp"
#include "trainkern/module/module.hpp"
#include "trainkern/optim/own_slots.hpp"
#include "trainkern/sparse/hash_embedding.hpp"

namespace trainkern::detail {

/// Whether a table holds all keys, or those of one MPI rank.
enum class Spread { one_process, sharded };

/// A HashEmbedding and its gradient as a Trainable, which stands at its owner's path.
template <class T>
class HashWeight final : public ModuleMember, public Trainable, private OwnSlots<AdamOptions> {
  using C = Compute<T>;

 public:
  HashWeight(Module& owner, Index cols, const HashEmbeddingOptions& options, Spread spread)
      : ModuleMember(owner),
        table(cols, options),
        gradient(Gradient<C>::any_rows, cols),
        owner_(owner),
        spread_(spread) {
    gradient.sparse();
    gradient.belongs_to_embedding();
  }

  [[nodiscard]] bool trainable() const override { return owner_.trainable(); }
  [[nodiscard]] bool takes_step() const { return trainable() && gradient.due(/*stepped_before=*/false); }

  /// With the table's own options.
  void step(const Context& context) {
    table.step(gradient.sparse(), context);
    gradient.note_step(/*dense=*/false);
  }

  HashEmbedding<T> table;
  Gradient<C> gradient;

 private:
  void list_in(Listing& listing, const std::string& path) override {
    listing.trainables.push_back({.path = path, .trainable = this});
  }

  [[nodiscard]] AnyGradient& any_gradient() const override { return const_cast<Gradient<C>&>(gradient); }
  [[nodiscard]] bool is_shard() const override { return spread_ == Spread::sharded; }

  /// As in the table's own step, a key that is not there is skipped.
  void visit_rows(const GradientRows& rows, RowVisitor& visitor) override {
    table.set_step_count(next_step({"Trainable::update_rows"}, table.step_count()));
    Buffer<C> staged;
    for (Index i = 0; i < rows.count; ++i) {
      const Index row = table.find(rows.ids[i]);
      if (row == no_row) continue;
      visitor.visit_stored(rows.ids[i], table.weights(row), static_cast<const C*>(rows.values) + i * table.cols(),
                           staged);
      HashEmbeddingAccess::touch(table, row);
    }
  }

  void join_step(WeightCollector& step) override {
    if (!trainable()) return;
    auto* const adam = dynamic_cast<StepWith<AdamOptions>*>(&step);
    if (adam == nullptr)
      fail(step.check.function, "the hash table \"", step.path, "\" has Adam's slots: step it with Adam, or freeze it");
    if (!takes_step()) return;
    HashEmbeddingAccess::reserve_step(table, step.check, std::as_const(gradient).sparse().values(), adam->context);
    adam->defer(*this);
  }

  /// The table takes the options over, but for its own bias correction and seed.
  void step_with(const AdamOptions& options, const Context& context) override {
    HashEmbeddingOptions own = with_adam_options(table.options(), options);
    own.bias_correction = table.options().bias_correction;
    if (own != table.options()) table.set_options(own);
    step(context);
  }

  /// A shard has nothing to keep in step: its backward has summed.
  void join_replica(WeightCollector& replica) override {
    replica.check.that(is_shard() || !trainable(), "the hash table \"", replica.path,
                       "\" would learn apart on each rank: make it a ShardedEmbedding, or freeze it");
  }

  const Module& owner_;
  Spread spread_;
};

/// A HashEmbedding as a Module, whichever way its keys reach it.
template <class T>
class HashModule : public Module {
 public:
  [[nodiscard]] HashEmbedding<T>& table() { return weight_.table; }
  [[nodiscard]] const HashEmbedding<T>& table() const { return weight_.table; }
  [[nodiscard]] const SparseGradient<Compute<T>>& gradient() const { return weight_.gradient.sparse(); }
  [[nodiscard]] Index cols() const { return table().cols(); }

  /// For use without an Adam: one step with the table's own options, which uses the gradient up.
  void step(const Context& context = {}) {
    if (weight_.takes_step()) weight_.step(context);
    own_gradient().clear();
  }

 protected:
  HashModule(Index cols, const HashEmbeddingOptions& options, Spread spread) : weight_(*this, cols, options, spread) {}

  /// Whether a forward gives new keys a row.
  [[nodiscard]] bool inserts() const { return trainable() && training(); }

  template <class Keys, class Out>
  void look_up(bool insert, const Keys& keys, Out&& out, const Context& context) {
    if (insert) {
      table().lookup_or_insert(keys, std::forward<Out>(out), context);
    } else {
      table().lookup(keys, std::forward<Out>(out), context);
    }
  }

  [[nodiscard]] SparseGradient<Compute<T>>& own_gradient() { return weight_.gradient.sparse(); }

  void save_state(StateWriter& writer) const override { save_hash_table(table(), writer); }
  void load_state(StateReader& reader) override { load_hash_table(table(), {reader}, any_id); }

 private:
  HashWeight<T> weight_;
};

TRAINKERN_DETAIL_PRECOMPILED(class HashWeight<float>);

}  // namespace trainkern::detail
