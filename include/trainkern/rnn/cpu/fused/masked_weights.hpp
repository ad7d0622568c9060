#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>
#include <type_traits>

#include "trainkern/rnn/cpu/fused/transfer.hpp"
#include "trainkern/rnn/cpu/fused/weights.hpp"

namespace trainkern::detail {

/// Copies what a mask of one row keeps from one packing of a gate's weights to a smaller one.
template <class T>
struct KeptPacking {
  const PackedLayout<T>& from_layout;
  const T* from;
  const PackedLayout<T>& to_layout;
  T* to;
  Range rows;  // of `to`
};

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/rnn/cpu/fused/masked_weights.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

template <bool paired>
void pack_kept_terms(const KeptPacking<float>& job, std::span<const Index> kept) {
  dispatch(job.from_layout.isa(), [&](auto target) { pack_kept(target, std::bool_constant<paired>(), job, kept); });
}

/// A weight matrix as one call multiplies by it: whole, or without the rows that the batch's masks drop.
template <class T>
class MaskedWeights {
 public:
  MaskedWeights(const FusedCell<T>& cell, const PackedGates<T>& whole, Masks masks, Index steps, Index batch)
      : whole_(whole), gates_(cell.layout.all_gates()), masks_(masks), skipping_(cell.skipping(masks, steps, batch)) {}

  [[nodiscard]] Skipping skipping() const { return skipping_; }

  /// For the operand of a gate, or its gradient.
  [[nodiscard]] Masking masking(int gate) const {
    return {.mask = MaskAccess::rows(mask_of(masks_, gate)), .compact = skipping_ == Skipping::by_batch};
  }

  /// The room does not depend on what the masks keep.
  void allocate(Arena& arena, const Context& context) {
    if (skipping_ != Skipping::by_batch) return;
    constexpr Index weights_per_task = Index{1} << 16;
    room_per_gate_ = whole_.panels().layout.largest_size();
    tasks_ = task_count(context, gates_.size() * room_per_gate_, weights_per_task);
    kept_ = arena.take<T>(gates_.size() * room_per_gate_);
    lists_ = KeptLists(arena, std::ssize(masks_), whole_.rows());
    staged_ = room_for<T>(arena, tasks_, operand_stride(whole_.rows()));
  }

  /// Comes before the products.
  TRAINKERN_DETAIL_NOINLINE void pack_kept(const Context& context) {
    if (skipping_ != Skipping::by_batch) return;
    for (std::size_t i = 0; i < masks_.size(); ++i) {
      lists_.assign(static_cast<Index>(i), masks_[i], 0);
      layouts_[i] = whole_.layout_for(std::ssize(lists_[static_cast<Index>(i)]), context.isa);
    }
    run_tasks(context, tasks_, [&](Index task) {
      for (int g = gates_.begin; g < gates_.end; ++g) pack_share(g, task);
    });
  }

  /// As in GatePanels, for gates that share a mask. The operands are as masking() says.
  template <class ProductOf>
  void multiply(Gates gates, Index rows, const Context& context, const ProductOf& product_of) const {
    panels(gates.begin).multiply(gates, rows, context, product_of);
  }

 private:
  [[nodiscard]] int mask_number(int gate) const { return masks_.size() == 1 ? 0 : gate; }

  /// Those of the gates that share this one's mask.
  [[nodiscard]] GatePanels<T> panels(int gate) const {
    if (skipping_ != Skipping::by_batch) return whole_.panels();
    const int first = mask_number(gate);
    return {.layout = layouts_[static_cast<std::size_t>(first)],
            .data = kept_ + first * room_per_gate_,
            .first_gate = first,
            .kernel = whole_.format().multiply};
  }

  void pack_share(int gate, Index task) const {
    const GatePanels<T> from = whole_.panels(), to = panels(gate);
    const KeptPacking<T> job{.from_layout = from.layout,
                             .from = from.gate(gate),
                             .to_layout = to.layout,
                             .to = kept_ + (to.gate(gate) - kept_),
                             .rows = split(to.layout.depth(), tasks_, task)};
    if (!whole_.transposed()) return whole_.format().pack_kept_terms(job, lists_[mask_number(gate)]);
    dispatch(from.layout.isa(),
             [&](auto target) { pack_kept_columns(target, job, *mask_of(masks_, gate), staged_[task]); });
  }

  const PackedGates<T>& whole_;
  Gates gates_;
  Masks masks_;
  Skipping skipping_;

  std::array<PackedLayout<T>, max_gates> layouts_;  // by mask
  KeptLists lists_;                                 // likewise
  T* kept_ = nullptr;
  Rows<T> staged_;  // by task
  Index room_per_gate_ = 0, tasks_ = 0;
};

}  // namespace trainkern::detail
