#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "trainkern/sparse/cuda/lookup.hpp"
#include "trainkern/sparse/cuda/rule_owner.hpp"
#include "trainkern/sparse/cuda/slots.hpp"
#include "trainkern/sparse/uniform.hpp"

namespace trainkern {
namespace detail::gpu {

/// The host's fill_as_embedding, with a thread for each Philox block.
template <class T>
struct FillAsEmbedding {
  static constexpr int block_size = 4;

  VectorView<T> weights;
  RandomKey key;

  __device__ void operator()(Index block) const {
    const auto words = philox(key.seed, key.stream, static_cast<std::uint64_t>(block));
    TRAINKERN_DETAIL_DEVICE_UNROLL
    for (int k = 0; k < block_size; ++k) {
      const Index i = block * block_size + k;
      const double value = uniform_within(embedding_range, words[static_cast<std::size_t>(k)]);
      if (i < weights.size()) write(weights[i], static_cast<float>(value));
    }
  }
};

}  // namespace detail::gpu

namespace cuda {

using trainkern::TableShape;

/// The host's EmbeddingBags, for tables of float or a 16-bit type. It moves but does not copy.
///
/// A lookup or a step takes no more launches for many tables than for one.
template <class T, class Options = AdamOptions>
class EmbeddingBags : public detail::gpu::RuleOwner<EmbeddingBags<T, Options>, T, detail::RuleFor<Options>> {
  using Rule = detail::RuleFor<Options>;
  using Call = detail::gpu::Call;
  using W = detail::gpu::Element<T>;

 public:
  /// The weights start with the bits of the host's under the same generator. It waits.
  ///
  /// Throws Error on a bad option, or a size that is negative, overflows or cannot be allocated.
  EmbeddingBags(std::span<const TableShape> shapes, SeedGenerator seeds, const Options& options = {})
      : EmbeddingBags::RuleOwner(options, name), on_device_(std::ssize(shapes)) {
    using Fill = detail::gpu::FillAsEmbedding<W>;
    Call call(name, {});
    detail::check_shapes(call.check, shapes);
    tables_.reserve(shapes.size());
    for (const auto [rows, cols] : shapes) {
      call.check.that(rows <= detail::Limits<Index>::largest - all_rows_, "the rows of all tables overflow");
      tables_.push_back(OwnedTable{Matrix<T>(rows, cols), {rows, cols}});
      const auto weights = unwrap(tables_.back().weights);
      const Fill fill{.weights = {weights.data(), weights.size()}, .key = seeds.next()};
      call.for_indices(detail::ceil_div(weights.size(), Fill::block_size), fill);
      all_rows_ += rows;
      cols_of_widest_ = std::max(cols_of_widest_, cols);
    }
    prepare_for(call, Rule(options));
  }
  EmbeddingBags(std::initializer_list<TableShape> shapes, SeedGenerator seeds, const Options& options = {})
      : EmbeddingBags(std::span(shapes.begin(), shapes.size()), std::move(seeds), options) {}

  /// out.row(b) = the pooled rows of bag b of each table, side by side, as on the host.
  ///
  /// Throws Error on a bad shape. A bad id or offset stops the call.
  template <class Id, class Offset = std::int64_t, class Out>
  void lookup(VectorView<Id> ids, VectorView<Offset> offsets, MatrixView<Out> out, const PoolOptions& pool = {},
              const Context& context = {}) const {
    using namespace detail::gpu;
    Call call({name, "lookup"}, context);
    const auto bags = checked_shapes(call.check, ids, offsets, "out", output(out), pool);
    bags.check_apart(call.check, {{"out", output(out)}});
    const ManyTables<W> tables = for_kernels(out.rows());
    check_bags_on_device(call, tables, bags);
    pool_bags(call, tables, bags, output(out));
  }

  /// The backward of that lookup and the update in one. d_out is as out. pool.d_weights is overwritten, if given.
  ///
  /// Throws Error on a bad shape. A bad id or offset, or a row's sum that is not finite, stops the call.
  template <class Id, class Offset = std::int64_t, class D>
  void step(VectorView<Id> ids, VectorView<Offset> offsets, MatrixView<D> d_out, const PoolOptions& pool = {},
            const Context& context = {}) {
    using namespace detail::gpu;
    Call call({name, "step"}, context);
    auto bags = checked_shapes(call.check, ids, offsets, "d_out", input(d_out), pool);
    detail::check_d_weights_of_tables(call.check, Weights{tables_}, bags, input(d_out), output(pool.d_weights));
    for (const OwnedTable& owned : tables_) {
      const Table<W> table = owned.for_kernels();
      call.check.apart({{"d_out", input(d_out)}}, {{"a slot", table.slots[0]}, {"a slot", table.slots[1]}});
    }
    const ManyTables<W> tables = for_kernels(d_out.rows());
    BagGradients<ManyTables<W>, decltype(bags), Scalar<D>> batch{.tables = tables, .bags = bags, .d_out = input(d_out)};
    detail::gpu::Merge merge(call, ids.size(), all_rows_, cols_of_widest_, /*unique_ids=*/false);
    StepPlan<Rule>* plan = nullptr;
    call.allocate([&](detail::Arena& arena) {
      batch.allocate(arena);
      merge.allocate(arena);
      plan = arena.take<StepPlan<Rule>>(1);
    });

    check_bags_on_device(call, tables, bags);
    batch.fill_index(call);
    const auto gradient = merged_gradient(tables, merge, batch);
    this->start_step(call, gradient, plan);
    batch.write_d_weights(call, output(pool.d_weights));
    detail::gpu::update_rows(call, gradient, plan);
  }

  [[nodiscard]] Index tables() const { return std::ssize(tables_); }
  /// The columns of all tables.
  [[nodiscard]] Index cols() const { return detail::total_cols(Weights{tables_}); }

  /// The state of a table, writable so that a run can be resumed. Each throws Error if there is no such table or slot.
  [[nodiscard]] MatrixView<T> table(Index table) { return at(table).weights; }
  [[nodiscard]] MatrixView<const T> table(Index table) const { return at(table).weights; }
  /// As on the host. It is absent if the options do not need it.
  [[nodiscard]] MatrixView<float> slot(Index table, std::string_view slot_name) {
    return at(table).slots.named({name}, slot_name);
  }
  [[nodiscard]] MatrixView<const float> slot(Index table, std::string_view slot_name) const {
    return at(table).slots.named({name}, slot_name);
  }
  /// The updates that each row has had. It is absent unless the options have asked for BiasCorrection::per_row.
  [[nodiscard]] VectorView<std::int64_t> row_counts(Index table) { return at(table).slots.row_counts(); }
  [[nodiscard]] VectorView<const std::int64_t> row_counts(Index table) const { return at(table).slots.row_counts(); }

  /// The memory of the weights and slots. Scratch is the workspace's.
  [[nodiscard]] Index bytes() const {
    Index bytes = 0;
    for (const OwnedTable& table : tables_) bytes += table.weights.size() * detail::size_of<T> + table.slots.bytes();
    return bytes;
  }

 private:
  friend class detail::gpu::RuleOwner<EmbeddingBags, T, Rule>;
  static constexpr const char* name = "cuda::EmbeddingBags";

  struct OwnedTable {
    Matrix<T> weights;
    detail::gpu::DeviceSlots<Rule> slots;

    [[nodiscard]] detail::gpu::Table<W> for_kernels() const { return slots.with(unwrap(weights)); }
  };

  /// For the checks that this class shares with the host's.
  struct Weights {
    const std::vector<OwnedTable>& tables;

    [[nodiscard]] Index size() const { return std::ssize(tables); }
    trainkern::MatrixView<const W> operator[](Index table) const {
      return unwrap(tables[static_cast<std::size_t>(table)].weights);
    }
  };

  [[nodiscard]] const OwnedTable& at(Index table) const {
    return tables_[detail::checked_table({name}, table, tables())];
  }

  [[nodiscard]] detail::gpu::ManyTables<W> for_kernels(Index bags_per_table) const {
    return {.tables = unwrap(on_device_), .bags_per_table = bags_per_table, .cols_of_widest = cols_of_widest_};
  }

  /// `rows` is out or d_out.
  template <class Id, class Offset, class Rows>
  [[nodiscard]] auto checked_shapes(const detail::Check& check, VectorView<Id> ids, VectorView<Offset> offsets,
                                    const char* rows_name, Rows rows, const PoolOptions& pool) const {
    using namespace detail::gpu;
    this->check_not_moved_from(check);
    const auto bags = detail::well_shaped_bags(check, Weights{tables_}, input_ids(ids), input_ids(offsets), rows_name,
                                               rows, unwrap(pool));
    check.that(tables() > 0 || ids.size() == 0, "there are ", ids.size(), " ids, but no tables");
    return bags.all;
  }

  /// Gives each table the slots of that rule, and tells the device where all lie.
  void prepare_for(const Call& call, const Rule& rule) {
    std::vector<detail::gpu::Table<W>> described;
    Index first_key = 0, first_col = 0;
    for (OwnedTable& owned : tables_) {
      owned.slots.reserve_for(rule);
      if (rule.counts_rows()) owned.slots.reserve_row_counts();
      detail::gpu::Table<W> table = owned.for_kernels();
      table.number = std::ssize(described);
      table.first_key = first_key;
      table.first_col = first_col;
      table.rounding_salt = detail::hash_key(table.number);
      described.push_back(table);
      first_key += table.weights.rows();
      first_col += table.weights.cols();
    }
    call.transfer_bytes(on_device_.data(), described.data(), tables() * detail::size_of<detail::gpu::Table<W>>,
                        cudaMemcpyHostToDevice);
  }

  std::vector<OwnedTable> tables_;
  Vector<detail::gpu::Table<W>> on_device_;
  Index all_rows_ = 0, cols_of_widest_ = 0;
};

}  // namespace cuda
}  // namespace trainkern
