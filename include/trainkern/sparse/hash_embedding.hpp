#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>
#include <utility>

#include "trainkern/rules/rule_owner.hpp"
#include "trainkern/sparse/cpu/typed_records.hpp"
#include "trainkern/sparse/hash_inserts.hpp"
#include "trainkern/sparse/hash_options.hpp"
#include "trainkern/sparse/hash_rows.hpp"
#include "trainkern/sparse/lookup.hpp"
#include "trainkern/sparse/uniform.hpp"

namespace trainkern {

template <class T, class Options>
class ShardedEmbedding;

namespace detail {

template <class T, class Options>
class HashLoad;
template <class T, class Options>
class HashWeight;

/// A step that has been checked and not yet run. Its arrays lie in the table's workspace.
template <class C>
struct PlannedStep {
  SparseBatch<C> batch;
  Index* guessed_rows = nullptr;
  Index key_count = 0;
};

TRAINKERN_DETAIL_PRECOMPILED(void update_batch<float>(const AdamRule&, const SparseBatch<float>&,
                                                      const KeyedSlots<float>&, const Context&));
TRAINKERN_DETAIL_PRECOMPILED(void gather_all(const KeyedWeights<float>&, MatrixView<float>, const Context&));

}  // namespace detail

/// An embedding table that maps any 64-bit key to a row, and grows together with the slots of its rule.
///
/// Options chooses the rule: AdamOptions, AdagradOptions, RowwiseAdagradOptions or SgdOptions. The constructor takes
/// HashEmbeddingOptions for Adam, and HashTableOptions<Options> for the others.
///
/// Lookups and steps go by key, so a gradient cannot reach another key that took over a row. Initial weights
/// and rounding depend on the seed and the key alone. Keys are integers of 32 or 64 bits, signed or not.
/// A table moves but does not copy. A call that throws Error leaves it as it was.
template <class T, class Options = AdamOptions>
class HashEmbedding : public detail::CountingRuleOwner<HashEmbedding<T, Options>, Options> {
  static_assert(detail::Real<T>, "a table holds float, double, Eigen::half or Eigen::bfloat16");
  using C = Compute<T>;
  using Rule = detail::RuleFor<Options>;
  using TableOptions = detail::HashOptionsFor<Options>;
  using Head = detail::RecordHead;
  using Base = detail::CountingRuleOwner<HashEmbedding, Options>;

 public:
  /// Throws Error on a bad option, or if cols is negative or too large.
  explicit HashEmbedding(Index cols, const TableOptions& options = {})
      : Base(detail::rule_options_of(options)),
        options_(detail::checked_for<T>({name}, options)),
        records_(cols, Rule::kind, rule_.slot_count()),
        sightings_(options.admit_after, options.admission_bytes) {}

  /// The key's row, or -1. A key keeps its row number until it is erased or evicted.
  [[nodiscard]] Index find(std::int64_t key) const { return records_.find(key); }
  [[nodiscard]] bool contains(std::int64_t key) const { return find(key) != detail::no_row; }

  /// The key's row; a new key gets initial weights and zero slots, whatever admit_after says.
  ///
  /// Throws Error if the table cannot grow, and on the padding key.
  Index find_or_insert(std::int64_t key) {
    if (const Index row = find(key); row != detail::no_row) return row;
    const detail::Check check{"HashEmbedding::find_or_insert"};
    check_not_padding(check, key);
    if (options_.evict_when_full && size() == options_.max_rows) detail::Eviction<>(records_).erase_oldest(1);
    make_room(check, 1);
    const Index row = records_.insert(key, step_count_);
    initialize(row);
    return row;
  }

  /// out.row(i) = the weights of keys[i], or zeros for a key that is not there. Inserts nothing.
  ///
  /// out is keys x cols, in T or Compute<T>. Throws Error on a shape mismatch or if out overlaps keys.
  template <class Keys = detail::Absent, class Out = detail::Absent>
  void lookup(const Keys& keys, Out&& out, const Context& context = {}) const {
    const auto from = detail::read_keys(keys);
    const auto to = detail::write_matrix<T>(std::forward<Out>(out));
    check_lookup({"HashEmbedding::lookup"}, from, to, context);
    detail::for_each_share(context, detail::row_sharing(context, from.size(), cols()), [&](detail::Range share) {
      constexpr Index piece = 512;
      Index rows[piece];
      for (Index i = share.begin; i < share.end; i += piece) {
        const Index count = std::min(piece, share.end - i);
        records_.find_all(from.data() + i, count, records_.weight_bytes(), rows);
        const decltype(to) part(detail::row_data(to, i), count, cols(), to.row_stride());
        detail::gather_all(detail::KeyedWeights<T>{.records = &records_, .rows = rows}, part, {.isa = context.isa});
      }
    });
  }

  /// As lookup, but inserts the keys that are not there: all, or none if the table cannot grow.
  ///
  /// Under admit_after, every occurrence of a key is counted, and one that is not admitted yet reads as zeros.
  /// Under evict_when_full, the keys count as touched, and only a batch of more than max_rows keys is refused.
  template <class Keys = detail::Absent, class Out = detail::Absent>
  void lookup_or_insert(const Keys& keys, Out&& out, const Context& context = {}) {
    const detail::Check check{"HashEmbedding::lookup_or_insert"};
    const auto from = detail::read_keys(keys);
    const auto to = detail::write_matrix<T>(std::forward<Out>(out));
    check_lookup(check, from, to, context);
    insert_and_gather(plan_inserts(check, from, admission(), context), to, context);
  }

  /// One lazy step, as LazyAdam::step. grads is keys x cols, in Compute<T>.
  ///
  /// A key that is not there, for example one evicted since its lookup, is skipped. Throws Error on a shape mismatch,
  /// and NonFiniteGradient if the sum for any key, or its square, is not finite.
  template <class Keys = detail::Absent, class Grads = detail::Absent>
  void step(const Keys& keys, const Grads& grads, const Context& context = {}) {
    step_with_own_rule(detail::read_keys(keys), detail::view_of<MatrixView<const C>>(grads), /*unique_keys=*/false,
                       context);
  }

  /// The same, on a gradient that was filled by accumulate_keys.
  void step(const SparseGradient<C>& gradient, const Context& context = {}) {
    step_with_own_rule(gradient.ids(), gradient.values(), /*unique_keys=*/true, context);
  }

  /// Returns whether the key was there. A later key reuses its row.
  bool erase(std::int64_t key) { return records_.erase(key); }

  /// Erases every key and the counts for admission, and keeps the memory and the step count.
  void clear() {
    records_.clear();
    forget_sightings();
  }

  /// Resets the counts for admission, so that each key without a row starts again from zero.
  void forget_sightings() { sightings_.clear(); }

  /// Erases the keys that no step from `step` on has touched, and returns their number.
  Index evict_before(std::int64_t step) {
    const Index old_size = size();
    detail::Eviction<>(records_).erase_before(step);
    return old_size - size();
  }

  /// Erases the least recently touched keys until at most `rows` are left. Among equally old keys the smallest go
  /// first. Returns their number. Throws Error if rows is negative.
  Index evict_to(Index rows) {
    detail::Check{"HashEmbedding::evict_to"}.that(rows >= 0, "rows is ", rows, ", but must not be negative");
    const Index excess = std::max<Index>(size() - rows, 0);
    detail::Eviction<>(records_).erase_many_oldest(excess);
    return excess;
  }

  /// Copies the keys whose row numbers lie in [first_row, first_row + rows); by default, all. To stream a
  /// large table, go through [0, row_limit()) in pieces. Throws Error on a negative argument.
  [[nodiscard]] HashRows<T> export_rows(Index first_row = 0, Index rows = std::numeric_limits<Index>::max()) const {
    detail::Check{"HashEmbedding::export_rows"}.that(first_row >= 0 && rows >= 0, "first_row and rows are ", first_row,
                                                     " and ", rows, ", but must not be negative");
    const detail::Range range{first_row, first_row + std::min(rows, row_limit() - first_row)};
    HashRows<T> exported = detail::copy_hash_rows(records_, Rule::kind, range);
    exported.step_count = step_count_;
    return exported;
  }

  /// Inserts the keys, or overwrites those that are there. The table keeps its step count, and each key its age: the
  /// steps since it was last touched.
  ///
  /// Throws Error on a size mismatch, a negative count, a repeated key, the padding key, or if the table cannot grow;
  /// and under check_finite, on a value that is not finite or a negative velocity or accumulator.
  void import_rows(const HashRows<T>& rows) {
    const detail::Check check{"HashEmbedding::import_rows"};
    detail::check_hash_rows(check, rows, records_, Rule::kind, workspace_);
    if (rule_.options().check_finite) detail::check_finite_rows(check, rows);
    for (const std::int64_t key : rows.keys) check_not_padding(check, key);
    const Batch batch = plan_inserts(check, detail::read_keys(rows.keys), {}, {});
    insert(batch);
    for (Index i = 0; i < std::ssize(rows.keys); ++i)
      detail::write_hash_row(rows, i, Rule::kind, step_count_, records_, batch.rows()[i]);
    if (rows.step_count) imported_step_count_ = rows.step_count;
  }

  /// Throws Error if the count is negative.
  ///
  /// Each key keeps its last_touched, so its age changes with the count. The exception is a resume: if the count is the
  /// step_count of the rows just imported, last_touched is shifted too, so that each key keeps its age.
  void set_step_count(std::int64_t count) {
    const std::int64_t earlier = step_count_;
    Base::set_step_count(count);
    const bool resumes_import = imported_step_count_ == count;
    imported_step_count_.reset();
    if (!resumes_import || count == earlier) return;
    for (Index row = 0; row < row_limit(); ++row) {
      if (has_row(row)) records_.touch(row, detail::shifted_step(records_.at(row)->last_touched, earlier, count));
    }
  }

  /// Makes room for `rows` keys in all. Throws Error if that exceeds max_rows or cannot be allocated.
  void reserve(Index rows) {
    if (rows > size()) make_room({"HashEmbedding::reserve"}, rows - size());
  }

  /// Whether a key has that row.
  [[nodiscard]] bool has_row(Index row) const { return records_.live(row); }

  /// The state of a row, by its number. Each throws Error if no key has that row.
  [[nodiscard]] VectorView<T> weights(Index row) {
    T* const values = records_.parts(head(row)).weights;
    records_.expose(row);
    return {values, cols()};
  }
  [[nodiscard]] VectorView<const T> weights(Index row) const { return {records_.parts(head(row)).weights, cols()}; }
  /// "momentum", "velocity" or "accumulator". It also throws Error if the table keeps no such slot.
  [[nodiscard]] VectorView<const C> slot(Index row, std::string_view slot_name) const {
    const std::size_t slot = Rule::kind.find_slot(slot_name);
    detail::Check{"HashEmbedding"}.that(slot < records_.slot_count(), "the table keeps no slot \"", slot_name, "\"");
    return {records_.parts(head(row)).slots[slot], records_.slot_cols()};
  }
  [[nodiscard]] VectorView<const C> momentum(Index row) const { return slot(row, "momentum"); }
  [[nodiscard]] VectorView<const C> velocity(Index row) const { return slot(row, "velocity"); }
  [[nodiscard]] std::int64_t key(Index row) const { return head(row)->key; }
  /// The number of updates that the row has had.
  [[nodiscard]] std::int64_t row_count(Index row) const { return head(row)->count; }
  /// The step count after the row's last update, or at its insertion. Under evict_when_full, also at a
  /// lookup_or_insert.
  [[nodiscard]] std::int64_t last_touched(Index row) const { return head(row)->last_touched; }

  /// Throws Error on a value out of range. max_rows must not be below size(), the padding key must not have a row,
  /// and a table that was made without momentum cannot gain it. The counts for admission restart from
  /// zero if their memory changes in size, or if the new admit_after needs counters of another width.
  void set_options(const TableOptions& options) {
    const detail::Check check{"HashEmbedding::set_options"};
    detail::checked_for<T>(check, options);
    check.that(options.max_rows >= size(), "max_rows is ", options.max_rows, ", but the table has ", size(), " keys");
    check.that(!options.padding_key || !contains(*options.padding_key), "the padding key has a row: erase it first");
    check_rule(check, detail::checked_rule<Rule>(check, detail::rule_options_of(options)));
    if (!sightings_.has_layout_of(options.admit_after, options.admission_bytes))
      sightings_ = detail::Sightings(options.admit_after, options.admission_bytes);
    sightings_.set_threshold(options.admit_after);
    take_options(options);
  }

  [[nodiscard]] const TableOptions& options() const { return options_; }
  /// The number of keys.
  [[nodiscard]] Index size() const { return records_.size(); }
  [[nodiscard]] Index cols() const { return records_.cols(); }
  /// Every row number lies below this.
  [[nodiscard]] Index row_limit() const { return records_.row_limit(); }
  /// All the memory held: rows, index, counts for admission and scratch.
  [[nodiscard]] Index bytes() const { return records_.bytes() + sightings_.bytes() + workspace_.bytes(); }

 private:
  // An insert or a step has two halves: a plan, which can fail, and a commit, which cannot. These classes use the
  // halves separately, so that a change to several tables or ranks happens to all of them or to none.
  friend class detail::HashWeight<T, Options>;
  friend class detail::HashLoad<T, Options>;
  friend class ShardedEmbedding<T, Options>;
  friend class detail::RuleOwner<HashEmbedding, Options>;
  friend Base;
  using Base::rule_;
  using Base::step_count_;
  using Batch = detail::PlannedInserts;
  static constexpr const char* name = "HashEmbedding";

  void prepare_for(const detail::Check& check, const Rule& rule) {
    check_not_in_layer(check);
    check_rule(check, rule);
    options_ = detail::with_rule_options(options_, rule.options());
  }

  void check_not_in_layer(const detail::Check& check) const {
    check.that(!belongs_to_layer_, "the table is a layer's, so an optimizer steps it and has its options");
  }

  void take_options(const TableOptions& options) {
    options_ = options;
    rule_ = Rule(detail::rule_options_of(options));
  }

  [[nodiscard]] Head* head(Index row) const {
    detail::Check{"HashEmbedding"}.that(records_.live(row), "row is ", row, ", but no key has that row");
    return records_.at(row);
  }

  void check_rule(const detail::Check& check, const Rule& rule) const {
    if (belongs_to_layer_) detail::check_no_update_options(check, rule.options());
    check.that(rule.slot_count() <= records_.slot_count(), "the options need the slot ", Rule::kind.slot_names[0],
               ", but the table was made without it");
  }

  void check_not_padding(const detail::Check& check, std::int64_t key) const {
    check.that(options_.padding_key != key, "the key ", key, " is the padding key, which gets no row");
  }

  template <class Key, class Out>
  void check_lookup(const detail::Check& check, VectorView<const Key> keys, MatrixView<Out> out,
                    const Context& context) const {
    detail::assert_lookup_types<T, Out>();
    detail::check_context(check.function, context);
    check.given("keys", keys);
    check.required("out", out, keys.size(), cols());
    check.apart({{"out", out}}, {{"keys", keys}});
  }

  void make_room(const detail::Check& check, Index new_keys) {
    check.that(new_keys <= options_.max_rows - size(), "the table has ", size(), " keys and needs ", new_keys,
               " more, but max_rows is ", options_.max_rows, "; evict some first");
    records_.reserve(size() + new_keys);
  }

  void initialize(Index row) {
    Head* const head = records_.at(row);
    detail::fill_uniform(records_.parts(head).weights, cols(), options_.initial_range, options_.seed,
                         static_cast<std::uint64_t>(head->key));
    records_.zero_slots(head);
  }

  [[nodiscard]] detail::Admission admission(const std::int64_t* times = nullptr) const {
    return {.padding_key = options_.padding_key, .threshold = options_.admit_after, .times = times};
  }

  /// The half of a batch insert that can fail. It changes no key.
  template <class Key>
  Batch plan_inserts(const detail::Check& check, VectorView<const Key> keys, const detail::Admission& admission,
                     const Context& context) {
    if (!sightings_.has_layout_of(options_.admit_after, options_.admission_bytes))  // after a move
      sightings_ = detail::Sightings(options_.admit_after, options_.admission_bytes);
    const Batch batch(records_, records_.weight_bytes(), sightings_, admission, keys,
                      detail::row_sharing(context, keys.size(), cols()), workspace_, context);
    const Index excess = keys_over_limit(batch);
    if (!options_.evict_when_full || excess <= 0) {
      make_room(check, batch.new_keys());
    } else if (excess <= size() - batch.size() || excess <= size() - batch.count_found_rows()) {
      // Enough keys outside the batch can be evicted. The first test is a cheap bound that saves the exact count.
      records_.reserve(options_.max_rows);
    } else {
      detail::fail(check.function, "the batch needs ", batch.count_found_rows() + batch.new_keys(),
                   " rows at once, but max_rows is ", options_.max_rows, "; raise it, or use smaller batches");
    }
    return batch;
  }

  /// By how many keys the batch would exceed max_rows.
  [[nodiscard]] Index keys_over_limit(const Batch& batch) const {
    return size() + batch.new_keys() - options_.max_rows;
  }

  void insert(const Batch& batch) {
    if (options_.evict_when_full) batch.evict_others(records_, keys_over_limit(batch), step_count_);
    batch.commit(records_, sightings_, step_count_);
  }

  template <class Out>
  void insert_and_gather(const Batch& batch, MatrixView<Out> out, const Context& context) {
    insert(batch);
    detail::for_each_share(context, detail::row_sharing(context, batch.missing(), cols()), [&](detail::Range share) {
      for (Index group = share.begin; group < share.end; ++group) {
        if (batch.row_of_missing(group) != detail::no_row) initialize(batch.row_of_missing(group));
      }
    });
    detail::gather_all(detail::KeyedWeights<T>{.records = &records_, .rows = batch.rows()}, out, context);
  }

  /// The half of a step that can fail. It changes no key. The rule, the learning rate and the decay may be an
  /// optimizer's.
  template <class Key>
  detail::PlannedStep<C> prepare_step(const detail::FiniteCheck& finite, const Rule& rule, detail::RuleStep step,
                                      VectorView<const Key> keys, MatrixView<const C> grads, bool unique_keys,
                                      const Context& context) {
    const detail::Check check{finite.function};
    const bool check_finite = rule.options().check_finite;
    step.number = detail::next_step(check, step_count_);
    step.rounding_seed = options_.seed;
    step.counts_rows = rule_.counts_rows();
    if (check_finite) detail::check_decay(check, step.learning_rate, step.weight_decay);
    if (step.number <= records_.age_bounds().latest_step()) lower_age_bounds(keys, step.number);
    detail::PlannedStep<C> planned;
    planned.key_count = keys.size();
    detail::Arena::allocate(workspace_, [&](detail::Arena& arena) {
      planned.batch = detail::allocate_batch(arena, grads, unique_keys, context);
      planned.guessed_rows = arena.take<Index>(grads.rows());
    });
    const auto trained = [padding_key = options_.padding_key](std::int64_t key) { return padding_key != key; };
    detail::fill_batch(planned.batch, keys.data(), trained, grads, step, check_finite ? &finite : nullptr, context);
    return planned;
  }

  /// Keeps the eviction bounds true when a step moves last_touched backwards. That happens only if the step count has
  /// been set back, or if keys were imported with later steps.
  template <class Key>
  TRAINKERN_DETAIL_COLD void lower_age_bounds(VectorView<const Key> keys, std::int64_t step) {
    for (const Key given : keys) {
      const auto wide_key = static_cast<std::int64_t>(given);
      if (const Index row = find(wide_key); row != detail::no_row)
        records_.bound_age(row, {.step = step, .key = wide_key});
    }
  }

  void count_step(std::int64_t number) {
    step_count_ = number;
    imported_step_count_.reset();
  }

  void run_step(const Rule& rule, const detail::PlannedStep<C>& planned, const Context& context) {
    count_step(step_count_ + 1);
    detail::RowTracker& tracker = records_.tracker();
    if (tracker.is_watched()) std::fill_n(planned.guessed_rows, planned.key_count, detail::no_row);
    const detail::KeyedSlots<T> rows{.records = &records_, .guesses = planned.guessed_rows, .step = step_count_};
    detail::update_batch<T>(rule, planned.batch, rows, context);
    tracker.mark_all(planned.guessed_rows, planned.key_count);
  }

  template <class Key>
  void step_with_own_rule(VectorView<const Key> keys, MatrixView<const C> grads, bool unique_keys,
                          const Context& context) {
    const detail::Check check{name, "step"};
    check_not_in_layer(check);
    detail::check_context(check.function, context);
    check.given("keys", keys);
    check.required("grads", grads, keys.size(), cols());
    const detail::RuleStep step = detail::step_of(rule_, 1);
    const detail::FiniteCheck finite{.function = check.function, .limit = detail::gradient_limit<Rule, T>(step)};
    run_step(rule_, prepare_step(finite, rule_, step, keys, grads, unique_keys, context), context);
  }

  TableOptions options_;
  bool belongs_to_layer_ = false;
  std::optional<std::int64_t> imported_step_count_;  // of the last import, until the next step
  detail::TypedRecords<T> records_;
  detail::Sightings sightings_;
  Workspace workspace_;
};

}  // namespace trainkern
