#pragma once

#include <cstddef>
#include <deque>
#include <initializer_list>
#include <span>
#include <string>
#include <utility>

#include "trainkern/layers/embedding/stored_rule.hpp"
#include "trainkern/layers/torch_layer.hpp"
#include "trainkern/module/parameter.hpp"
#include "trainkern/sparse/embedding_bags.hpp"

namespace trainkern {

/// EmbeddingBags as a Module, whose tables are the parameters "0", "1", and so on. It trains in either of two ways.
///
/// step() is the fused update, with the layer's own rule, options and slots, and optimizers then pass the tables over.
/// backward() collects gradients as any layer does, for clipping, MPI and an optimizer. A checkpoint holds either.
template <class T, class Options = AdamOptions>
class EmbeddingBagsLayer : public Module,
                           public detail::TorchLayer,
                           public detail::BagsOptimizer<T, detail::RuleFor<Options>> {
  using C = Compute<T>;
  using Rule = detail::RuleFor<Options>;

 public:
  /// As EmbeddingBags, but the slots are allocated at the first step().
  EmbeddingBagsLayer(std::span<const TableShape> shapes, SeedGenerator seeds, const Options& options = {})
      : detail::BagsOptimizer<T, Rule>({"EmbeddingBagsLayer"}, shapes, options) {
    for (const auto& [rows, cols] : shapes) {
      Parameter<T>& table = tables_.emplace_back(*this, std::to_string(tables_.size()), rows, cols);
      detail::fill_as_embedding(table.edit().data(), table.size(), seeds.next());
    }
  }
  EmbeddingBagsLayer(std::initializer_list<TableShape> shapes, SeedGenerator seeds, const Options& options = {})
      : EmbeddingBagsLayer(std::span(shapes.begin(), shapes.size()), std::move(seeds), options) {}

  /// Throws Error if there is no such table.
  [[nodiscard]] Parameter<T>& table(Index table) { return tables_[this->checked_table("EmbeddingBagsLayer", table)]; }
  [[nodiscard]] const Parameter<T>& table(Index table) const {
    return tables_[this->checked_table("EmbeddingBagsLayer", table)];
  }
  /// The columns of all tables.
  [[nodiscard]] Index cols() const { return detail::total_cols(Weights{tables_}); }

  /// EmbeddingBags::lookup.
  template <class Ids = detail::Absent, class Offsets = detail::Absent, class Out = detail::Absent>
  void forward(const Ids& ids, const Offsets& offsets, Out&& out, const PoolOptions<C>& pool = {},
               const Context& context = {}) const {
    detail::look_up_bags<T>({"EmbeddingBagsLayer::forward"}, Weights{tables_}, detail::read_ids(ids),
                            detail::read_ids(offsets), detail::write_matrix<T>(std::forward<Out>(out)), pool, context);
  }

  /// EmbeddingBags::step, on the tables that are not frozen. It also throws Error if two tables are tied.
  template <class Ids = detail::Absent, class Offsets = detail::Absent, class DOut = detail::Absent>
  void step(const Ids& ids, const Offsets& offsets, const DOut& d_out, const PoolOptions<C>& pool = {},
            const Context& context = {}) {
    const detail::Check check{"EmbeddingBagsLayer::step"};
    check_untied(check);
    this->step_tables(check, Weights{tables_}, detail::read_ids(ids), detail::read_ids(offsets),
                      detail::read_matrix<T>(d_out), pool, context);
  }

  /// pooled_lookup_backward into the gradient of each table that is not frozen. Throws Error as forward does.
  template <class Ids = detail::Absent, class Offsets = detail::Absent, class DOut = detail::Absent>
  void backward(const Ids& ids, const Offsets& offsets, const DOut& d_out, const PoolOptions<C>& pool = {},
                const Context& context = {}) {
    detail::assert_lookup_types<T, detail::ScalarOf<DOut, T>>();
    const auto from = detail::read_matrix<T>(d_out);
    const auto bags =
        detail::checked_for_gradients({"EmbeddingBagsLayer::backward"}, Weights{tables_}, detail::read_ids(ids),
                                      detail::read_ids(offsets), from, pool, context);
    Index number = 0;
    detail::Range cols;
    for (Parameter<T>& table : tables_) {
      cols = {cols.end, cols.end + table.cols()};
      detail::run_pooled_backward(table.value(), bags.of(number++), detail::columns_of(from, cols),
                                  table.trainable() ? &table.sparse_grad() : nullptr, pool.d_weights, this->workspace_,
                                  context);
    }
  }

 protected:
  /// A layer that has had no step() is its parameters alone.
  void save_state(StateWriter& writer) const override {
    if (this->step_count_ == 0 || detail::StateAccess::omissions(writer).slots) return;
    detail::write_rule<Rule>(writer, this->options(), this->step_count_);
    for (std::size_t table = 0; table < tables_.size(); ++table)
      detail::write_slots(writer.under(slots_name(table)), Rule::kind, this->slots_[table]);
  }

  void load_state(StateReader& reader) override {
    using detail::StateAccess;
    if (!is_in_file(reader)) return;
    const bool with_slots = reader.contains("step_count") && !StateAccess::plan(reader).omits.slots;
    Options options = this->options();
    std::int64_t step_count = 0;
    const bool loads_slots = with_slots && detail::read_rule<Rule>(reader, options, step_count);
    if (!loads_slots) {
      for (const char* name : {"options", "step_count", "slots"}) StateAccess::pass_over(reader, name);
    }
    for (std::size_t table = 0; table < tables_.size(); ++table) {
      if (StateAccess::is_mismatched(reader, std::to_string(table), tables_[table].shape())) {
        StateAccess::pass_over(reader, slots_name(table));
        continue;
      }
      detail::TableSlots<C>& slots = this->slots_[table];
      reader.on_commit([&slots] { slots.zero(); });
      if (loads_slots) detail::read_slots(reader.under(slots_name(table)), Rule::kind, slots);
    }
    reader.on_commit([this, options, step_count] {
      this->rule_ = Rule(options);
      this->step_count_ = step_count;
    });
  }

 private:
  /// For the functions that this class shares with EmbeddingBags.
  struct Weights {
    const std::deque<Parameter<T>>& tables;

    [[nodiscard]] Index size() const { return std::ssize(tables); }
    MatrixView<const T> operator[](Index table) const { return at(table).value(); }
    [[nodiscard]] MatrixView<T> writable(Index table) const {
      return const_cast<Parameter<T>&>(at(table)).edit().view();
    }
    [[nodiscard]] bool trains(Index table) const { return at(table).trainable(); }
    [[nodiscard]] const Parameter<T>& at(Index table) const { return tables[static_cast<std::size_t>(table)]; }
  };

  /// Those of an nn.ModuleList of nn.EmbeddingBag.
  void name_for_torch(detail::TorchNames& names, const detail::TorchPlace& /*place*/) override {
    for (std::size_t i = 0; i < tables_.size(); ++i) names.add(tables_[i], {.name = std::to_string(i) + ".weight"});
  }

  static std::string slots_name(std::size_t table) { return "slots." + std::to_string(table); }

  /// A partial load may have nothing for this layer. A table that is tied may stand under another path.
  [[nodiscard]] bool is_in_file(const StateReader& reader) const {
    for (std::size_t table = 0; table < tables_.size(); ++table) {
      if (reader.contains(std::to_string(table))) return true;
    }
    return reader.contains("step_count");
  }

  /// Two threads would write the same rows.
  void check_untied(const detail::Check& check) const {
    for (std::size_t table = 0; table < tables_.size(); ++table) {
      if (storage_of(tables_[table]).use_count() == 1 || !tables_[table].trainable()) continue;
      for (std::size_t other = 0; other < table; ++other) {
        check.that(!tables_[table].is_tied_to(tables_[other]), "tables ", other, " and ", table,
                   " are tied: use backward and an optimizer, which sum their gradients");
      }
    }
  }

  std::deque<Parameter<T>> tables_;
};

}  // namespace trainkern
