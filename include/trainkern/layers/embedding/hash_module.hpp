#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "trainkern/layers/embedding/hash_load.hpp"
#include "trainkern/layers/embedding/hash_save.hpp"
#include "trainkern/module/module.hpp"
#include "trainkern/optim/own_slots.hpp"
#include "trainkern/sparse/hash_embedding.hpp"

namespace trainkern::detail {

/// A HashEmbedding and its gradient as a Trainable, which stands at its owner's path.
template <class T, class Options>
class HashWeight final : public ModuleMember, public Trainable, private OwnSlots {
  using C = Compute<T>;
  using Rule = RuleFor<Options>;
  using TableOptions = HashOptionsFor<Options>;

 public:
  HashWeight(Module& owner, Index cols, const TableOptions& options, const std::optional<Shard>& place)
      : ModuleMember(owner), table(cols, options), gradient(Gradient<C>::any_rows, cols), shard(place), owner_(owner) {
    gradient.sparse();
    gradient.belongs_to_embedding();
  }

  [[nodiscard]] bool trainable() const override { return owner_.trainable(); }
  [[nodiscard]] bool takes_step() const { return trainable() && gradient.due(/*stepped_before=*/false); }

  /// With the table's own options. It uses the gradient up.
  void step(const Context& context) {
    if (takes_step()) {
      constexpr std::string_view function = "HashEmbedding::step";
      check_context(function, context);
      plan_step(function, {}, table.options(), context);
      commit_step(context);
    }
    gradient.sparse().clear();
    gradient.largest_on_any_rank = 0;
  }

  HashEmbedding<T, Options> table;
  Gradient<C> gradient;
  std::optional<Shard> shard;  ///< Absent unless the table is spread over MPI ranks.

 private:
  void list_in(Listing& listing, const std::string& path) override {
    listing.trainables.push_back({.path = path, .trainable = this});
  }

  [[nodiscard]] AnyGradient& any_gradient() const override { return const_cast<Gradient<C>&>(gradient); }
  [[nodiscard]] bool is_shard() const override { return shard.has_value(); }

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
    const auto* const same_rule = dynamic_cast<StepWith<Options>*>(&step);
    if (same_rule == nullptr && std::is_same_v<Options, AdamOptions>) {
      fail(step.check.function, "the hash table \"", step.path,
           "\" has Adam's slots: step it with Adam, or freeze it, or give it another rule");
    }
    if (!takes_step()) return;
    auto& optimizer = static_cast<OptimizerStep&>(step);
    if (same_rule != nullptr) {
      plan_step(step.check.function, step.path, taken_over(same_rule->options_in_group()), optimizer.context);
      kept_options_ = planned_options_;
    } else {
      const Options own = in_group(rule_options_of(table.options()), optimizer.group());
      Rule::check_options(step.check, own);
      plan_step(step.check.function, step.path, with_rule_options(table.options(), own), optimizer.context);
    }
    optimizer.defer(*this);
  }

  /// The table's options with an optimizer's, but for its own bias correction and seed.
  [[nodiscard]] TableOptions taken_over(const Options& options) const {
    TableOptions taken = with_rule_options(table.options(), options);
    if constexpr (std::is_same_v<Options, AdamOptions>) taken.bias_correction = table.options().bias_correction;
    return taken;
  }

  void plan_step(const FunctionName& function, std::string_view path, const TableOptions& options,
                 const Context& context) {
    const Options update = rule_options_of(options);
    const double limit = gradient_limit<Rule, T>({.learning_rate = update.learning_rate});
    const FiniteCheck check{.function = function, .path = path, .limit = limit};
    HashEmbeddingAccess::check_slots(table, {function}, options);
    planned_options_ = options;
    kept_options_ = table.options();
    planned_ = HashEmbeddingAccess::plan_step(table, check, options, std::as_const(gradient).sparse(), context);
    if (update.check_finite && !check.passes(gradient.largest_on_any_rank))
      check.refuse(gradient.largest_on_any_rank, " on another rank");
  }

  void commit_step(const Context& context) override {
    HashEmbeddingAccess::commit_step(table, planned_options_, planned_, context);
    HashEmbeddingAccess::take_options(table, kept_options_);
    gradient.note_step(/*dense=*/false);
  }

  /// A shard has nothing to keep in step: its backward has summed.
  void join_replica(WeightCollector& replica) override {
    replica.check.that(is_shard() || !trainable(), "the hash table \"", replica.path,
                       "\" would learn apart on each rank: make it a ShardedEmbedding, or freeze it");
  }

  const Module& owner_;
  PlannedStep<C> planned_;
  TableOptions planned_options_, kept_options_;  // of the planned step, and of the table after it
};

/// A HashEmbedding as a Module, whichever way its keys reach it.
template <class T, class Options>
class HashModule : public Module {
 public:
  [[nodiscard]] HashEmbedding<T, Options>& table() { return weight_.table; }
  [[nodiscard]] const HashEmbedding<T, Options>& table() const { return weight_.table; }
  [[nodiscard]] const SparseGradient<Compute<T>>& gradient() const { return weight_.gradient.sparse(); }
  [[nodiscard]] Index cols() const { return table().cols(); }

  /// For use without an optimizer: one step with the table's own options, which uses the gradient up.
  void step(const Context& context = {}) { weight_.step(context); }

 protected:
  HashModule(Index cols, const HashOptionsFor<Options>& options, const std::optional<Shard>& place)
      : weight_(*this, cols, options, place) {}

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

  /// Adds to the gradient of each key but the padding key.
  template <class Key>
  void collect(VectorView<const Key> keys, MatrixView<const Compute<T>> grads) {
    SparseGradientAccess::accumulate_keys(own_gradient(), keys, grads, table().options().padding_key);
  }

  void set_largest_gradient_on_any_rank(Compute<T> magnitude) { weight_.gradient.largest_on_any_rank = magnitude; }

  [[nodiscard]] Shard shard() const { return weight_.shard.value_or(Shard{}); }

  void save_state(StateWriter& writer) const override { save_hash_table(table(), shard(), writer); }
  void load_state(StateReader& reader) override { load_hash_table(table(), weight_.shard, reader); }

 private:
  HashWeight<T, Options> weight_;
};

TRAINKERN_DETAIL_PRECOMPILED(class HashWeight<float, AdamOptions>);

}  // namespace trainkern::detail
