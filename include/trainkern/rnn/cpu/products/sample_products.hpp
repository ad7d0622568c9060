#pragma once

// A product of the input and its gradient, a sample at a time, so that all of a tile's rows drop the same terms.

#include <algorithm>
#include <cstddef>
#include <span>

#include "trainkern/matmul/cpu/dots.hpp"
#include "trainkern/rnn/cpu/packed_cell.hpp"
#include "trainkern/rnn/cpu/products/skipping.hpp"
#include "trainkern/rnn/cpu/transfer.hpp"

namespace trainkern::detail {

/// out[r][c] = the dot product of a[a_rows[r]] with b[b_rows[c] - first_b_row], or out += that.
template <class T>
struct ListedDots {
  Rows<const T> a;
  std::span<const Index> a_rows, next_a_rows;  // the second are those of the next job, to prefetch
  Rows<const T> b;
  std::span<const Index> b_rows;
  Index first_b_row, depth;  // the depth is whole vectors
  Rows<T> out;
  bool accumulate;
};

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/rnn/cpu/products/sample_products.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

/// Groups of samples may use it side by side. Each part of the weights serves a whole group while it is cached.
template <class T>
class SampleProducts {
 public:
  /// `masks` are the product's own.
  SampleProducts(const StepProduct& product, const PackedGates<T>& weights, Masks masks, Index steps, Index batch)
      : product_(product), weights_(weights), masks_(masks), steps_(steps), batch_(batch) {}

  void allocate(Arena& arena) {
    counts_ = arena.take<Index>(batch_);
    records_ = arena.take<Index>(batch_ * steps_);
    places_ = arena.take<Place>(batch_ * steps_);
    kept_ = KeptLists(arena, batch_, product_.depth);
    compact_ = arena.take<T>(batch_ * steps_ * operand_stride<T>(product_.depth));
  }

  /// What propagate() needs besides.
  void allocate_blocks(Arena& arena, Index groups, const Context& context) {
    constexpr Index min_rows = 32, min_rows_per_task = 8;
    block_.stride = spread_stride<T>(std::min(max_dot_depth, product_.gate_count * gate_width()));
    block_rows_ = std::min(product_.depth, std::max(min_rows, level2_bytes() / 2 / (block_.stride * size_of<T>)));
    if (groups == 1) row_tasks_ = task_count(context, product_.depth, min_rows_per_task);
    block_.data = arena.take<T>(groups * row_tasks_ * block_rows_ * block_.stride);
  }

  /// sums = mask(x) W, once the tape has the visits of these samples.
  template <class X>
  void multiply(const SequenceView<const X>& x, Recording<T>& tape, Range samples, const Context& context) const {
    const Index record_count = list_steps(tape, samples);
    const GatePanels<T> weights = weights_.panels();
    for_each_mask(product_.all_gates(), masks_, [&](Gates gates, const DropoutMask* mask) {
      share_samples(context, samples, [&](Index b) {
        kept_.assign(b, *mask, b);
        make_operand<X>(context.isa, compact_rows(b).owners(),
                        {.from = RowsFor<const X>::sequence(x, product_.d_operand.offset),
                         .to = compact_rows(b).rows,
                         .size = product_.depth,
                         .masking = {.mask = MaskAccess::rows(mask), .compact = true}});
      });
      const Grid grid = weights.grid_for(gates.size(), record_count, context);
      run_tasks(context, grid.parts(), [&](Index task) {
        const FlushSubnormals flush;
        // Its rows are those of whole samples.
        const Range own = shifted(split(samples.size(), grid.row_parts, task / grid.col_parts), samples.begin);
        for (int g = gates.begin; g < gates.end; ++g) {
          multiply_columns(weights.gate(g), grid.cols_of(task), tape.rows().from(0, product_.sum(g).offset), own);
        }
      });
    });
  }

  /// An infinite input leaves NaN in the lanes that fill up a gate, and propagate() reads those too.
  void clear_past_units(const Records<T>& records) const {
    if (product_.units == gate_width()) return;
    for (Index r = 0; r < records.count; ++r) {
      for (int g = 0; g < product_.gate_count; ++g)
        std::fill_n(records.rows[r] + product_.sum(g).offset + product_.units, gate_width() - product_.units, T{0});
    }
  }

  /// d_x = mask(d_sums W^T), or d_x += that, for the valid steps. The gates lie side by side, in whole vectors.
  template <class X>
  void propagate(const SequenceView<X>& d_x, bool accumulate, Recording<T>& tape, Index group, Range samples,
                 const Context& context) const {
    const Index work = list_steps(tape, samples) * product_.depth * product_.gate_count * gate_width();
    const Sharing sharing{.size = product_.depth,
                          .tasks = std::min(row_tasks_, task_count(context, work, product_task_size))};
    for_each_mask(product_.all_gates(), masks_, [&](Gates gates, const DropoutMask* mask) {
      for (Index b = samples.begin; b < samples.end; ++b) kept_.assign(b, *mask, b);
      for_each_share(context, sharing, [&](Share inputs) {
        const FlushSubnormals flush;
        propagate_to(inputs, gates, tape.rows().from(0, product_.sum(0).offset), samples,
                     block_.from((group + inputs.task) * block_rows_));
      });
      share_samples(context, samples, [&](Index b) {
        transfer<T, X>(context.isa, compact_rows(b).owners(),
                       {.from = RowsFor<const T>::records(compact_rows(b).rows),
                        .to = RowsFor<X>::sequence(d_x, product_.d_operand.offset),
                        .size = product_.depth,
                        .masking = {.mask = MaskAccess::rows(mask), .compact = true},
                        .accumulate = accumulate || gates.begin > 0});
      });
    });
  }

 private:
  /// The operands of a tile must fit the first-level cache together. This sets the order of the sums.
  static constexpr Index max_dot_depth = 640;

  [[nodiscard]] Index gate_width() const { return weights_.panels().layout.padded_cols(); }

  template <class Work>
  void share_samples(const Context& context, Range samples, const Work& work) const {
    share_records(context, samples.size(), steps_ * product_.depth, [&](Share own) {
      for (Index b = own.begin; b < own.end; ++b) work(samples.begin + b);
    });
  }

  /// Lists each sample's valid steps, and returns their total number.
  [[nodiscard]] Index list_steps(Recording<T>& tape, Range samples) const {
    Index total = 0;
    for (Index b = samples.begin; b < samples.end; ++b) {
      counts_[b] = 0;
      for (Index t = 0; t < steps_; ++t) {
        if (!tape.visit(t, b).valid) continue;
        const Index i = b * steps_ + counts_[b]++;
        records_[i] = tape.visit(t, b).record;
        places_[i] = Place{.step = t, .sample = b};
      }
      total += counts_[b];
    }
    return total;
  }

  [[nodiscard]] std::span<const Index> records_of(Index sample) const {
    return {records_ + sample * steps_, static_cast<std::size_t>(counts_[sample])};
  }

  /// For each valid step of a sample, a row of its kept inputs, or of their gradients.
  [[nodiscard]] Records<T> compact_rows(Index sample) const {
    const Rows<T> rows{.data = compact_ + sample * steps_ * operand_stride<T>(product_.depth),
                       .stride = operand_stride<T>(std::ssize(kept_[sample]))};
    return {.rows = rows, .places = places_ + sample * steps_, .count = counts_[sample]};
  }

  static std::span<const Index> part_of(std::span<const Index> list, Range places) {
    return {list.data() + places.begin, static_cast<std::size_t>(places.size())};
  }

  void multiply_columns(const T* weights, Range cols, Rows<T> sums, Range samples) const {
    const PackedLayout<T>& packing = weights_.panels().layout;
    packing.for_each_part(weights, cols, [&](Range terms, Range some_cols, const Panels<const T>& panels) {
      for (Index b = samples.begin; b < samples.end; ++b) {
        const Range places = places_of(kept_[b], terms);
        const bool is_last = b + 1 == samples.end;
        block_kernel<T, ListedTerms>(packing.isa(), {.a = compact_rows(b).at(places.begin),
                                                     .rows = counts_[b],
                                                     .b = panels,
                                                     .out = sums.from(0, some_cols.begin),
                                                     .accumulate = terms.begin > 0,
                                                     .next_b = is_last ? panels.data + panels.size() : nullptr,
                                                     .out_rows = records_of(b).data(),
                                                     .terms = part_of(kept_[b], places),
                                                     .first_term = terms.begin});
      }
    });
  }

  /// The gradients of the kept ones among some inputs are dot products with rows of W, which `block` has room for.
  void propagate_to(Range inputs, Gates gates, Rows<const T> records, Range samples, Rows<T> block) const {
    const Isa isa = weights_.panels().layout.isa();
    const Range all_cols{gates.begin * gate_width(), gates.end * gate_width()};
    const Index row_parts = ceil_div(inputs.size(), block_rows_), col_parts = ceil_div(all_cols.size(), max_dot_depth);
    for (Index part = 0; part < row_parts * col_parts; ++part) {
      const Range rows = shifted(split(inputs.size(), row_parts, part / col_parts), inputs.begin);
      const Range cols =
          shifted(split(all_cols.size(), col_parts, part % col_parts, cache_line / size_of<T>), all_cols.begin);
      dispatch(isa, [&](auto target) { unpack_rows(target, weights_.panels(), rows, cols, block); });
      for (Index b = samples.begin; b < samples.end; ++b) {
        const Range places = places_of(kept_[b], rows);
        const ListedDots<T> job{.a = records.from(0, cols.begin),
                                .a_rows = records_of(b),
                                .next_a_rows = records_of(std::min(b + 1, samples.end - 1)),
                                .b = block,
                                .b_rows = part_of(kept_[b], places),
                                .first_b_row = rows.begin,
                                .depth = cols.size(),
                                .out = compact_rows(b).at(places.begin),
                                .accumulate = cols.begin > all_cols.begin};
        dispatch(isa, [&](auto target) { multiply_dots(target, job); });
      }
    }
  }

  static Range shifted(Range range, Index by) { return {range.begin + by, range.end + by}; }

  const StepProduct& product_;
  const PackedGates<T>& weights_;
  Masks masks_;
  Index steps_, batch_;

  Index* counts_ = nullptr;   // by sample: its valid steps
  Index* records_ = nullptr;  // by sample and valid step
  Place* places_ = nullptr;   // likewise
  KeptLists kept_;            // by sample
  T* compact_ = nullptr;

  Rows<T> block_;  // block_rows_ for each task
  Index block_rows_ = 0, row_tasks_ = 1;
};

}  // namespace trainkern::detail
