#pragma once

// The halves of a HashEmbedding's changes: a plan does all that can fail, and its commit cannot.

#include <cstdint>

#include "trainkern/sparse/cpu/batch_update.hpp"
#include "trainkern/sparse/hash_inserts.hpp"
#include "trainkern/sparse/hash_options.hpp"

namespace trainkern::detail {

/// The scratch of a step.
template <class C>
struct PlannedStep {
  SparseBatch<C> batch;
  Index* guessed_rows = nullptr;
};

/// What the Modules over a table need of it beyond its public face.
struct HashEmbeddingAccess {
  /// The two halves of lookup_or_insert, so that ranks can agree between them. Only the first can fail.
  ///
  /// `times` is as in Admission.
  static PlannedInserts plan(auto& table, const Check& check, VectorView<const std::int64_t> keys,
                             const std::int64_t* times, const Context& context) {
    return table.plan_inserts(check, keys, table.admission(times), context);
  }
  static void insert_and_gather(auto& table, const PlannedInserts& batch, auto out, const Context& context) {
    table.insert_and_gather(batch, out, context);
  }

  /// From now on an optimizer steps the table, in the two halves below.
  static void give_to_layer(auto& table) { table.belongs_to_layer_ = true; }
  static auto prepare_step(auto& table, const FiniteCheck& check, const auto& rule, const RuleStep& step,
                           const auto& gradient, const Context& context) {
    return table.prepare_step(check, rule, step, gradient.ids(), gradient.values(), /*unique_keys=*/true, context);
  }
  static void run_step(auto& table, const auto& rule, const auto& planned, const Context& context) {
    table.run_step(rule, planned, context);
  }

  /// For options that have been checked, and that the sightings have the layout for.
  static void take_options(auto& table, const auto& options) {
    if (options != table.options()) table.take_options(options);
  }

  static auto& records(auto& table) { return table.records_; }
  static auto& sightings(auto& table) { return table.sightings_; }

  /// For a row that another rule than the table's has updated in the present step.
  static void touch(auto& table, Index row) { table.head(row)->last_touched = table.step_count(); }
};

}  // namespace trainkern::detail
