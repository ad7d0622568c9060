#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

#include "trainkern/sparse/adam_rule.hpp"
#include "trainkern/sparse/cpu/typed_records.hpp"
#include "trainkern/sparse/hash_plans.hpp"
#include "trainkern/sparse/hash_rows.hpp"
#include "trainkern/sparse/lookup.hpp"
#include "trainkern/sparse/uniform.hpp"

namespace trainkern {
namespace detail {

TRAINKERN_DETAIL_PRECOMPILED(void update_groups<float>(const AdamRule&, const RuleStep&, const GroupedGradients<float>&,
                                                       const KeyedSlots<float>&, const Context&));
TRAINKERN_DETAIL_PRECOMPILED(void gather_all(const KeyedWeights<float>&, MatrixView<float>, const Context&));

}  // namespace detail

/// An embedding table that maps any 64-bit key to a row, and grows together with its lazy Adam slots.
///
/// Lookups and steps go by key, so a gradient cannot reach another key that took over a row. Initial weights
/// and rounding depend on the seed and the key alone. Keys are integers of 32 or 64 bits, signed or not.
/// A table moves but does not copy. A call that throws Error leaves it as it was.
template <class T>
class HashEmbedding {
  static_assert(detail::Real<T>, "a table holds float, double, Eigen::half or Eigen::bfloat16");
  using C = Compute<T>;
  using Rule = detail::AdamRule;
  using Head = detail::RecordHead;

 public:
  /// Throws Error on a bad option, or if cols is negative or too large.
  explicit HashEmbedding(Index cols, const HashEmbeddingOptions& options = {})
      : options_(detail::checked_for<T>({"HashEmbedding"}, options)),
        rule_(detail::adam_options_of(options)),
        records_(cols) {}

  /// The key's row, or -1. A key keeps its row number until it is erased or evicted.
  [[nodiscard]] Index find(std::int64_t key) const { return records_.find(key); }
  [[nodiscard]] bool contains(std::int64_t key) const { return find(key) != detail::no_row; }

  /// The key's row; a new key gets initial weights and zero moments. Throws Error if the table cannot grow.
  Index find_or_insert(std::int64_t key) {
    if (const Index row = find(key); row != detail::no_row) return row;
    make_room({"HashEmbedding::find_or_insert"}, 1);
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
  template <class Keys = detail::Absent, class Out = detail::Absent>
  void lookup_or_insert(const Keys& keys, Out&& out, const Context& context = {}) {
    const detail::Check check{"HashEmbedding::lookup_or_insert"};
    const auto from = detail::read_keys(keys);
    const auto to = detail::write_matrix<T>(std::forward<Out>(out));
    check_lookup(check, from, to, context);
    insert_and_gather(plan_inserts(check, from, context), to, context);
  }

  /// One step of lazy Adam, as LazyAdam::step. grads is keys x cols, in Compute<T>.
  ///
  /// A key that is not there, for example one evicted since its lookup, is skipped. Throws Error on a shape mismatch,
  /// and NonFiniteGradient if the sum for any key, or its square, is not finite.
  template <class Keys = detail::Absent, class Grads = detail::Absent>
  void step(const Keys& keys, const Grads& grads, const Context& context = {}) {
    run_step(detail::read_keys(keys), detail::view_of<MatrixView<const C>>(grads), /*unique_keys=*/false, context);
  }

  /// For a gradient that was filled by accumulate_keys.
  void step(const SparseGradient<C>& gradient, const Context& context = {}) {
    run_step(gradient.ids(), gradient.values(), /*unique_keys=*/true, context);
  }

  /// Whether the key was there. Its row goes to a later key.
  bool erase(std::int64_t key) { return records_.erase(key); }

  /// Erases every key, and keeps the memory and the step count.
  void clear() { records_.clear(); }

  /// Erases the keys that no step from `step` on has touched, and returns their number.
  Index evict_before(std::int64_t step) {
    const Index old_size = size();
    for_each_row({0, row_limit()}, [&](const Head* head) {
      if (head->last_touched < step) erase(head->key);
    });
    return old_size - size();
  }

  /// Erases the least recently touched keys, of equals the smallest, until at most `rows` are left. Returns
  /// their number. Throws Error if rows is negative.
  Index evict_to(Index rows) {
    detail::Check{"HashEmbedding::evict_to"}.that(rows >= 0, "rows is ", rows, ", but must not be negative");
    const Index excess = size() - rows;
    if (excess <= 0) return 0;
    using Age = std::array<std::int64_t, 2>;
    detail::Buffer<Age> ages(size());
    Age* end = ages.data();
    for_each_row({0, row_limit()}, [&](const Head* head) { *end++ = {head->last_touched, head->key}; });
    std::nth_element(ages.data(), ages.data() + excess, end);
    std::sort(ages.data(), ages.data() + excess);
    for (Index i = 0; i < excess; ++i) erase(ages[i][1]);
    return excess;
  }

  /// Copies the keys whose row numbers lie in [first_row, first_row + rows); by default, all. To stream a
  /// large table, go through [0, row_limit()) in pieces. Throws Error on a negative argument.
  [[nodiscard]] HashRows<T> export_rows(Index first_row = 0, Index rows = std::numeric_limits<Index>::max()) const {
    detail::Check{"HashEmbedding::export_rows"}.that(first_row >= 0 && rows >= 0, "first_row and rows are ", first_row,
                                                     " and ", rows, ", but must not be negative");
    const detail::Range range{first_row, first_row + std::min(rows, row_limit() - first_row)};
    const auto most = static_cast<std::size_t>(std::clamp<Index>(range.size(), 0, size()));
    HashRows<T> out;
    for (auto* values : {&out.keys, &out.counts, &out.last_touched}) values->reserve(most);
    for (auto* values : {&out.momentum, &out.velocity}) values->reserve(most * static_cast<std::size_t>(cols()));
    out.weights.reserve(most * static_cast<std::size_t>(cols()));
    for_each_row(range, [&](Head* head) {
      const detail::TableRow<T> row = records_.parts(head);
      out.keys.push_back(head->key);
      out.weights.insert(out.weights.end(), row.weights, row.weights + cols());
      out.momentum.insert(out.momentum.end(), row.slots[Rule::momentum], row.slots[Rule::momentum] + cols());
      out.velocity.insert(out.velocity.end(), row.slots[Rule::velocity], row.slots[Rule::velocity] + cols());
      out.counts.push_back(head->count);
      out.last_touched.push_back(head->last_touched);
    });
    return out;
  }

  /// Inserts the keys, or overwrites those that are there. The step count is not part of it.
  ///
  /// Throws Error on a size mismatch, a negative count, a key that comes twice, or if the table cannot grow; and
  /// under check_finite, on a value that is not finite or a negative velocity.
  void import_rows(const HashRows<T>& rows) {
    const detail::Check check{"HashEmbedding::import_rows"};
    detail::check_hash_rows(check, rows, cols(), workspace_);
    if (options_.check_finite) detail::check_finite_rows(check, rows, cols());
    const Batch batch = plan_inserts(check, detail::read_keys(rows.keys), {});
    for (std::size_t i = 0; i < rows.keys.size(); ++i) {
      const Index found = batch.rows[i];
      Head* const head = records_.at(found != detail::no_row ? found : records_.insert(rows.keys[i], 0));
      const auto copy_or_zero = [&]<class U>(const std::vector<U>& values, U* to) {
        if (values.empty()) {
          std::fill_n(to, cols(), U{0});
        } else {
          std::copy_n(values.data() + static_cast<Index>(i) * cols(), cols(), to);
        }
      };
      const detail::TableRow<T> row = records_.parts(head);
      copy_or_zero(rows.weights, row.weights);
      copy_or_zero(rows.momentum, row.slots[Rule::momentum]);
      copy_or_zero(rows.velocity, row.slots[Rule::velocity]);
      head->count = rows.counts.empty() ? 0 : rows.counts[i];
      head->last_touched = rows.last_touched.empty() ? step_count_ : rows.last_touched[i];
    }
  }

  /// Makes room for `rows` keys in all. Throws Error if that passes max_rows or cannot be allocated.
  void reserve(Index rows) {
    if (rows > size()) make_room({"HashEmbedding::reserve"}, rows - size());
  }

  /// Whether a key has that row.
  [[nodiscard]] bool has_row(Index row) const { return records_.live(row); }

  /// The state of a row, by its number. Each throws Error if no key has that row.
  [[nodiscard]] VectorView<T> weights(Index row) { return {records_.parts(head(row)).weights, cols()}; }
  [[nodiscard]] VectorView<const T> weights(Index row) const { return {records_.parts(head(row)).weights, cols()}; }
  [[nodiscard]] VectorView<const C> momentum(Index row) const {
    return {records_.parts(head(row)).slots[Rule::momentum], cols()};
  }
  [[nodiscard]] VectorView<const C> velocity(Index row) const {
    return {records_.parts(head(row)).slots[Rule::velocity], cols()};
  }
  [[nodiscard]] std::int64_t key(Index row) const { return head(row)->key; }
  [[nodiscard]] std::int64_t row_count(Index row) const { return head(row)->count; }
  /// The step count after the row's last update, or at its insertion.
  [[nodiscard]] std::int64_t last_touched(Index row) const { return head(row)->last_touched; }

  /// Each throws Error on a value out of range; max_rows must not be below size().
  void set_options(const HashEmbeddingOptions& options) {
    const detail::Check check{"HashEmbedding::set_options"};
    detail::checked_for<T>(check, options);
    check.that(options.max_rows >= size(), "max_rows is ", options.max_rows, ", but the table has ", size(), " keys");
    take_options(options);
  }
  void set_learning_rate(double learning_rate) {
    const AdamOptions adam = detail::with_learning_rate(rule_.options(), learning_rate);
    rule_ = Rule(detail::checked({"HashEmbedding::set_learning_rate"}, adam));
    options_.learning_rate = learning_rate;
  }
  void set_step_count(std::int64_t count) {
    step_count_ = detail::checked_step_count({"HashEmbedding::set_step_count"}, count);
  }

  [[nodiscard]] const HashEmbeddingOptions& options() const { return options_; }
  [[nodiscard]] std::int64_t step_count() const { return step_count_; }
  /// The number of keys.
  [[nodiscard]] Index size() const { return records_.size(); }
  [[nodiscard]] Index cols() const { return records_.cols(); }
  /// Every row number lies below this.
  [[nodiscard]] Index row_limit() const { return records_.row_limit(); }
  /// All the memory held: rows, index and scratch.
  [[nodiscard]] Index bytes() const { return records_.bytes() + workspace_.bytes(); }

 private:
  friend struct detail::HashEmbeddingAccess;
  using Batch = detail::PlannedInserts;

  void take_options(const HashEmbeddingOptions& options) {
    options_ = options;
    rule_ = Rule(detail::adam_options_of(options));
  }

  [[nodiscard]] Head* head(Index row) const {
    detail::Check{"HashEmbedding"}.that(records_.live(row), "row is ", row, ", but no key has that row");
    return records_.at(row);
  }

  template <class Visit>
  void for_each_row(detail::Range rows, const Visit& visit) const {
    for (Index row = rows.begin; row < rows.end; ++row) {
      if (records_.live(row)) visit(records_.at(row));
    }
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
    std::fill_n(records_.parts(head).slots[Rule::momentum], 2 * cols(), C{0});
  }

  /// All of a batch insert that can fail. It changes no key.
  template <class Key>
  Batch plan_inserts(const detail::Check& check, VectorView<const Key> keys, const Context& context) {
    Batch batch;
    std::int64_t* missing_keys = nullptr;
    detail::Arena::allocate(workspace_, [&](detail::Arena& arena) {
      batch.rows = arena.take<Index>(keys.size());
      batch.missing_positions = arena.take<Index>(keys.size());
      batch.missing.allocate(arena, keys.size());
      missing_keys = arena.take<std::int64_t>(keys.size());
    });
    detail::for_each_share(context, detail::row_sharing(context, keys.size(), cols()), [&](detail::Range share) {
      records_.find_all(keys.data() + share.begin, share.size(), records_.weight_bytes(), batch.rows + share.begin);
    });
    Index count = 0;
    for (Index i = 0; i < keys.size(); ++i) {
      if (batch.rows[i] != detail::no_row) continue;
      missing_keys[count] = static_cast<std::int64_t>(keys[i]);
      batch.missing_positions[count++] = i;
    }
    batch.missing.group(missing_keys, count, detail::any_id);
    make_room(check, batch.missing.size());
    return batch;
  }

  template <class Out>
  void insert_and_gather(const Batch& batch, MatrixView<Out> out, const Context& context) {
    const detail::IdGroups& missing = batch.missing;
    for (Index group = 0; group < missing.size(); ++group) {
      const Index row = records_.insert(missing.id(group), step_count_);
      for (Index i = missing.first(group); i != detail::no_row; i = missing.next(i))
        batch.rows[batch.missing_positions[i]] = row;
    }
    detail::for_each_share(context, detail::row_sharing(context, missing.size(), cols()), [&](detail::Range share) {
      for (Index group = share.begin; group < share.end; ++group)
        initialize(batch.rows[batch.missing_positions[missing.first(group)]]);
    });
    detail::gather_all(detail::KeyedWeights<T>{.records = &records_, .rows = batch.rows}, out, context);
  }

  /// All of a step with these options that can fail. It changes no key.
  template <class Key>
  detail::PlannedStep<C> plan_step(const detail::FiniteCheck& finite, const HashEmbeddingOptions& options,
                                   VectorView<const Key> keys, MatrixView<const C> grads, bool unique_keys,
                                   const Context& context) {
    const detail::Check check{finite.function};
    detail::next_step(check, step_count_);
    detail::PlannedStep<C> planned{.gradients = {.rows = grads}};
    detail::Arena::allocate(workspace_, [&](detail::Arena& arena) {
      planned.gradients.allocate(arena, context);
      planned.guessed_rows = arena.take<Index>(grads.rows());
    });
    planned.gradients.groups.group(keys.data(), keys.size(), detail::any_id, unique_keys);
    if (options.check_finite) {
      detail::check_decay(check, options.learning_rate, options.weight_decay);
      planned.gradients.check_sums(finite, context);
    }
    return planned;
  }

  void commit_step(const detail::PlannedStep<C>& planned, const Context& context) {
    ++step_count_;
    const auto& [gradients, guessed_rows] = planned;
    const detail::KeyedSlots<T> rows{
        .records = &records_, .keys = gradients.groups.ids(), .guesses = guessed_rows, .step = step_count_};
    detail::update_groups<T>(rule_, detail::step_of(rule_, step_count_), gradients, rows, context);
  }

  template <class Key>
  void run_step(VectorView<const Key> keys, MatrixView<const C> grads, bool unique_keys, const Context& context) {
    const detail::Check check{"HashEmbedding::step"};
    detail::check_context(check.function, context);
    check.given("keys", keys);
    check.required("grads", grads, keys.size(), cols());
    const detail::FiniteCheck finite{.function = check.function, .limit = detail::largest_gradient<C>};
    commit_step(plan_step(finite, options_, keys, grads, unique_keys, context), context);
  }

  HashEmbeddingOptions options_;
  Rule rule_;
  std::int64_t step_count_ = 0;
  detail::TypedRecords<T> records_;
  Workspace workspace_;
};

}  // namespace trainkern
