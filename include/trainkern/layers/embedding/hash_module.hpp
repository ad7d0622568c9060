#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "trainkern/layers/embedding/hash_load.hpp"
#include "trainkern/layers/embedding/hash_save.hpp"
#include "trainkern/module/module.hpp"
#include "trainkern/sparse/hash_embedding.hpp"

namespace trainkern::detail {

/// The seed for a table that was given none, from the list hash_key(0), hash_key(1), and so on.
///
/// It skips the seeds that the model's tables have settled on, and leaves one for each earlier table that has not.
TRAINKERN_DETAIL_COLD inline std::uint64_t free_seed(const Listing& model, const KeyedWeight& table) {
  std::vector<std::uint64_t> taken;
  Index unsettled_before = 0;
  bool reached_table = false;
  for (const auto& entry : model.trainables) {
    if (entry.table == nullptr) continue;
    reached_table = reached_table || entry.table == &table;
    const std::optional<std::uint64_t> seed = entry.table->settled_seed();
    if (seed) taken.push_back(*seed);
    if (!seed && !reached_table) ++unsettled_before;
  }
  for (std::int64_t number = 0;; ++number) {
    const std::uint64_t seed = hash_key(number);
    if (std::find(taken.begin(), taken.end(), seed) != taken.end()) continue;
    if (unsettled_before == 0) return seed;
    --unsettled_before;
  }
}

/// A HashEmbedding and its gradient as a Trainable, which stands at its owner's path.
template <class T, class Options>
class HashWeight final : public Member, public KeyedWeight {
  using C = Compute<T>;
  using Rule = RuleFor<Options>;
  using TableOptions = HashOptionsFor<Options>;

 public:
  HashWeight(Module& owner, Index cols, const TableOptions& options, const std::optional<Shard>& place)
      : Member(owner), table(cols, options), gradient(Gradient<C>::any_rows, cols), shard(place), owner_(owner) {
    gradient.sparse();  // allocates it, so that a const layer has one too
    check_no_update_options({"HashEmbeddingLayer"}, rule_options_of(options));
    table.belongs_to_layer_ = true;
  }

  [[nodiscard]] bool trainable() const override { return owner_.trainable(); }

  /// Chooses a seed if the table has none. The model may gain tables until it first runs, so only then is it `final`.
  void choose_seed(bool final) {
    if (settled_seed()) return;
    TableOptions options = table.options();
    options.seed = free_seed(*Listing::of_whole(owner_), *this);
    if (options != table.options()) table.take_options(options);
    chosen_seed_ = options.seed;
    seed_is_final_ = final;
  }

  void save(const StateWriter& writer) const {
    save_hash_table(table, table.records_, table.sightings_, shard.value_or(Shard{}), writer);
  }

  HashEmbedding<T, Options> table;
  Gradient<C> gradient;
  std::optional<Shard> shard;  ///< Absent unless the table is spread over MPI ranks.

 private:
  void list_in(Listing& listing, const std::string& path) override {
    listing.trainables.push_back({.path = path, .trainable = this, .table = this});
  }

  [[nodiscard]] AnyGradient& any_gradient() const override { return const_cast<Gradient<C>&>(gradient); }
  [[nodiscard]] Context model_context(const Context& call) const override { return owners_context(call); }
  [[nodiscard]] bool is_shard() const override { return shard.has_value(); }
  [[nodiscard]] std::string_view rule_name() const override { return Rule::kind.name; }

  [[nodiscard]] std::optional<std::uint64_t> settled_seed() const override {
    const std::uint64_t seed = table.options().seed;
    const bool settled = seed == chosen_seed_ ? seed_is_final_ : seed != 0;
    return settled ? std::optional(seed) : std::nullopt;
  }

  /// As in the table's own step, a key that is not there is skipped.
  void visit_rows(const GradientRows& rows, RowVisitor& visitor) override {
    table.count_step(next_step({"Trainable::update_rows"}, table.step_count()));
    const RuleStep step{.number = table.step_count(), .rounding_seed = table.options().seed};
    Buffer<C> staged;
    for (Index i = 0; i < rows.count; ++i) {
      const Index row = table.find(rows.ids[i]);
      if (row == no_row) continue;
      table.records_.touch(row, step.number);
      const VectorView<T> weights(table.records_.parts(table.head(row)).weights, table.cols());
      visitor.visit_stored(rows.ids[i], weights, static_cast<const C*>(rows.values) + i * table.cols(), step, staged);
    }
  }

  void prepare_step(const Check& check, std::string_view path, AnyRule any_rule, const RuleStep& step,
                    const Context& context) override {
    const Rule& rule = *std::get<const Rule*>(any_rule);
    const FiniteCheck finite{.function = check.function, .path = path, .limit = gradient_limit<Rule, T>(step)};
    const SparseGradient<C>& rows = gradient.sparse();
    planned_ = table.prepare_step(finite, rule, step, rows.ids(), rows.values(), /*unique_keys=*/true, context);
    if (rule.options().check_finite && !finite.passes(gradient.largest_on_any_rank))
      finite.refuse(gradient.largest_on_any_rank, " on another rank");
    table.records_.reserve_slots(Rule::kind, rule.slot_count());
  }

  void run_step(AnyRule rule, const Context& context) override {
    table.run_step(*std::get<const Rule*>(rule), planned_, context);
  }

  const Module& owner_;
  PlannedStep<C> planned_;
  std::uint64_t chosen_seed_ = 0;
  bool seed_is_final_ = false;
};

/// A HashEmbedding as a Module, whichever way its keys reach it.
template <class T, class Options>
class HashModule : public Module, public LibraryLayer {
 public:
  /// The table itself, to evict or export.
  [[nodiscard]] HashEmbedding<T, Options>& table() {
    weight_.choose_seed(/*final=*/false);
    return weight_.table;
  }
  [[nodiscard]] const HashEmbedding<T, Options>& table() const { return weight_.table; }
  /// What the backward calls have collected, by key.
  [[nodiscard]] const SparseGradient<Compute<T>>& gradient() const { return weight_.gradient.sparse(); }
  [[nodiscard]] Index cols() const { return weight_.table.cols(); }

 protected:
  HashModule(Index cols, const HashOptionsFor<Options>& options, const std::optional<Shard>& place)
      : weight_(*this, cols, options, place) {}

  /// Whether a forward gives new keys a row.
  [[nodiscard]] bool inserts() const { return trainable() && training(); }
  void settle_seed() { weight_.choose_seed(/*final=*/true); }

  template <class Keys, class Out>
  void look_up(bool insert, const Keys& keys, Out&& out, const Context& context) {
    settle_seed();
    if (insert) {
      weight_.table.lookup_or_insert(keys, std::forward<Out>(out), context);
    } else {
      weight_.table.lookup(keys, std::forward<Out>(out), context);
    }
  }

  [[nodiscard]] SparseGradient<Compute<T>>& own_gradient() { return weight_.gradient.sparse(); }

  /// Adds to the gradient of each key but the padding key.
  template <class Key>
  void collect(VectorView<const Key> keys, MatrixView<const Compute<T>> grads, const Context& context) {
    SparseGradientAccess::accumulate_keys(own_gradient(), keys, grads, weight_.table.options().padding_key, context);
  }

  void set_largest_gradient_on_any_rank(Compute<T> magnitude) { weight_.gradient.largest_on_any_rank = magnitude; }

  [[nodiscard]] Shard shard() const { return weight_.shard.value_or(Shard{}); }

  void save_state(StateWriter& writer) const override { weight_.save(writer); }
  void load_state(StateReader& reader) override {
    load_hash_table(weight_.table, weight_.shard, reader);
    reader.on_commit([this] { weight_.gradient.restore(GradientKind::none); });
  }

 private:
  HashWeight<T, Options> weight_;
};

TRAINKERN_DETAIL_PRECOMPILED(class HashWeight<float, AdamOptions>);

}  // namespace trainkern::detail
