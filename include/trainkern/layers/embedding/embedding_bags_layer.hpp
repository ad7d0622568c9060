#pragma once

#include <atomic>
#include <cstddef>
#include <deque>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "trainkern/core/seed_generator.hpp"
#include "trainkern/layers/embedding/pending_bags.hpp"
#include "trainkern/layers/torch_layer.hpp"
#include "trainkern/module/parameter.hpp"
#include "trainkern/sparse/uniform.hpp"

namespace trainkern {

/// How an EmbeddingBagsLayer pools, in its forward and its backward alike.
struct BagOptions {
  Pooling pooling = Pooling::sum;
  Index padding_row = -1;  ///< An id that is skipped as -1 is, in every table.
};

/// The weights of a sum's terms, for one call of an EmbeddingBagsLayer. C is the tables' Compute type.
template <class C>
struct BagWeights {
  VectorView<const C> weights = {};  ///< One for each id. The backward needs those of the forward.
  VectorView<C> d_weights = {};      ///< Overwritten by the backward, if given.
};

/// Many embedding tables that are looked up in one call. They are the parameters "0", "1", and so on.
///
/// A backward keeps the ids and a copy of d_out, and the optimizer's step on those is the fused update of
/// EmbeddingBags. Equal ids are merged sooner only if something asks for the gradient, such as a norm.
template <class T>
class EmbeddingBagsLayer : public Module, public detail::TorchLayer {
  using C = Compute<T>;

 public:
  /// The weights start as those of EmbeddingBags. Throws Error on a bad size or option.
  EmbeddingBagsLayer(std::span<const TableShape> shapes, SeedGenerator seeds, const BagOptions& options = {})
      : options_(options) {
    const detail::Check check{name};
    detail::check_shapes(check, shapes);
    detail::Bags<C, int>{.ids = {}, .pooling = options.pooling}.check_pooling(check);
    for (const auto& [rows, cols] : shapes) {
      detail::check_padding_row(check, options.padding_row, rows);
      Parameter<T>& table = tables_.emplace_back(*this, std::to_string(tables_.size()), rows, cols);
      const auto weights = table.edit();
      detail::fill_as_embedding(weights.data(), weights.size(), seeds.next());
      static_cast<void>(table.sparse_grad());  // allocates it, so that a const table has one too
    }
  }
  EmbeddingBagsLayer(std::initializer_list<TableShape> shapes, SeedGenerator seeds, const BagOptions& options = {})
      : EmbeddingBagsLayer(std::span(shapes.begin(), shapes.size()), std::move(seeds), options) {}

  [[nodiscard]] Index tables() const { return std::ssize(tables_); }
  /// Throws Error if there is no such table.
  [[nodiscard]] Parameter<T>& table(Index table) { return tables_[detail::checked_table({name}, table, tables())]; }
  [[nodiscard]] const Parameter<T>& table(Index table) const {
    return tables_[detail::checked_table({name}, table, tables())];
  }
  /// The sum of all tables' columns.
  [[nodiscard]] Index cols() const { return detail::total_cols(Weights{tables_}); }

  /// out.row(b) = the pooled rows of bag b of each table, side by side.
  ///
  /// out is bags x cols(). offsets has tables x bags + 1 elements, or is {} for one id in each bag. Types and errors
  /// are those of EmbeddingBags::lookup.
  template <class Ids = detail::Absent, class Offsets = detail::Absent, class Out = detail::Absent>
  void forward(const Ids& ids, const Offsets& offsets, Out&& out, const BagWeights<C>& weights = {},
               const Context& context = {}) const {
    detail::look_up_bags<T>({name, "forward"}, Weights{tables_}, detail::read_ids(ids), detail::read_ids(offsets),
                            detail::write_matrix<T>(std::forward<Out>(out)), pool_with(weights),
                            effective_context(context));
    std::atomic<bool>& seen = weights.weights.given() ? had_weights_ : had_no_weights_;
    if (!seen) seen = true;  // writes only once, so that threads that share the layer do not contend
  }

  /// Adds to the gradient of each table that is not frozen. d_out is as out, and may be reused at once.
  ///
  /// Throws Error as forward does, if only one of the two is given weights, or if a step has used the gradient. Then
  /// nothing has changed.
  template <class Ids = detail::Absent, class Offsets = detail::Absent, class DOut = detail::Absent>
  void backward(const Ids& ids, const Offsets& offsets, const DOut& d_out, const BagWeights<C>& weights = {},
                const Context& context = {}) {
    run_backward(detail::read_ids(ids), detail::read_ids(offsets), detail::read_matrix<T>(d_out), weights,
                 effective_context(context));
  }

 private:
  static constexpr const char* name = "EmbeddingBagsLayer";

  /// For the functions that this class shares with EmbeddingBags.
  struct Weights {
    const std::deque<Parameter<T>>& tables;

    [[nodiscard]] Index size() const { return std::ssize(tables); }
    MatrixView<const T> operator[](Index table) const { return tables[static_cast<std::size_t>(table)].value(); }
    [[nodiscard]] bool trains(Index table) const { return tables[static_cast<std::size_t>(table)].trainable(); }
  };

  /// The names of an nn.ModuleList of nn.EmbeddingBag.
  void name_for_torch(detail::TorchNames& names, const detail::TorchPlace& /*place*/) override {
    for (std::size_t i = 0; i < tables_.size(); ++i) names.add(tables_[i], {.name = std::to_string(i) + ".weight"});
  }

  [[nodiscard]] PoolOptions<C> pool_with(const BagWeights<C>& weights) const {
    return {.pooling = options_.pooling,
            .weights = weights.weights,
            .d_weights = weights.d_weights,
            .padding_row = options_.padding_row};
  }

  template <class Id, class Offset, class D>
  void run_backward(VectorView<const Id> ids, VectorView<const Offset> offsets, MatrixView<const D> d_out,
                    const BagWeights<C>& weights, const Context& context) {
    using namespace detail;
    const Check check{name, "backward"};
    const Weights values{tables_};
    const auto bags = checked_for_gradients<T>(check, values, ids, offsets, d_out, pool_with(weights), context);
    const bool all_forwards_agree = had_weights_ != had_no_weights_;
    if (all_forwards_agree)
      check.that(weights.weights.given() == had_weights_, "it must have the weights of the forward, or both have none");
    for (const Parameter<T>& table : tables_) {
      // Tables that are tied get several gradients in one.
      if (table.trainable())
        gradient_of(table).prepare_pending(static_cast<std::size_t>(storage_of(table).use_count()));
      gradient_of(table).merge_pending(context);  // those of an earlier backward, whose memory this one takes
    }
    const BagsBackward<T, Weights, Id, Offset, D> backward(values, bags, d_out, GradientRowsAre::copied,
                                                           pending_->memory);

    backward.run(/*wants_bound=*/true, context);
    backward.write_d_weights(weights.d_weights, context);
    pending_->gradients = backward.gradients();
    pending_->isa = context.isa;
    for (Index number = 0; number < tables(); ++number) {
      if (values.trains(number)) gradient_of(table(number)).add_pending({.batch = pending_, .table = number});
    }
  }

  BagOptions options_;
  std::deque<Parameter<T>> tables_;
  std::shared_ptr<detail::PendingBags<T>> pending_ = std::make_shared<detail::PendingBags<T>>();
  mutable std::atomic<bool> had_weights_ = false, had_no_weights_ = false;  // in any forward
};

}  // namespace trainkern
