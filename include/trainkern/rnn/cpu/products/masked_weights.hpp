#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>
#include <type_traits>

#include "trainkern/rnn/cpu/packed_cell.hpp"
#include "trainkern/rnn/cpu/transfer.hpp"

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

#define TRAINKERN_DETAIL_KERNEL "trainkern/rnn/cpu/products/masked_weights.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

/// A weight matrix as one call multiplies by it: whole, or without the rows that the batch's masks drop.
template <class T>
class MaskedWeights {
 public:
  MaskedWeights(const PackedGates<T>& whole, Masks masks, Skipping skipping)
      : whole_(whole), gates_(whole.gates()), masks_(masks), skipping_(skipping) {}

  /// The number of terms in a row of a gate's operand, as masking() leaves it. For weights that are not transposed.
  [[nodiscard]] Index terms(int gate) const {
    return skipping_ == Skipping::by_batch ? std::ssize(lists_[mask_number(gate)]) : whole_.rows();
  }

  /// Calls visit(some gates) for those that share a mask.
  template <class Visit>
  void for_each_mask(const Visit& visit) const {
    const int count = gates_per_mask(gates_, masks_);
    for (int g = gates_.begin; g < gates_.end; g += count) visit(Gates{g, g + count});
  }

  /// For the operand of a gate, or its gradient.
  [[nodiscard]] Masking masking(int gate) const {
    return {.mask = MaskAccess::rows(mask_of(masks_, gate)), .compact = skipping_ == Skipping::by_batch};
  }

  /// The room does not depend on what the masks keep.
  void allocate(Arena& arena, const Context& context) {
    if (skipping_ != Skipping::by_batch) return;
    constexpr Index min_weights = Index{1} << 17;
    room_per_gate_ = whole_.panels().layout.largest_size();
    tasks_ = tasks_for_work(context, gates_.size() * room_per_gate_, min_weights);
    kept_ = arena.take<T>(gates_.size() * room_per_gate_);
    lists_ = KeptLists(arena, std::ssize(masks_), whole_.rows());
    staged_ = room_for<T>(arena, tasks_, operand_stride<T>(whole_.rows()));
  }

  /// Packs the rows that the masks keep, if it skips by batch. Call it before the products.
  TRAINKERN_DETAIL_NOINLINE void pack_kept(const Context& context) {
    if (skipping_ != Skipping::by_batch) return;
    for (std::size_t i = 0; i < masks_.size(); ++i) {
      lists_.assign(static_cast<Index>(i), masks_[i], 0);
      layouts_[i] = whole_.layout_for(std::ssize(lists_[static_cast<Index>(i)]));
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
            .multiplier = whole_.panels().multiplier};
  }

  void pack_share(int gate, Index task) const {
    const GatePanels<T> from = whole_.panels(), to = panels(gate);
    const KeptPacking<T> job{.from_layout = from.layout,
                             .from = from.gate(gate),
                             .to_layout = to.layout,
                             .to = kept_ + (to.gate(gate) - kept_),  // the same address, but writable
                             .rows = split(to.layout.depth(), tasks_, task)};
    const std::span<const Index> kept = lists_[mask_number(gate)];
    dispatch(from.layout.isa(), [&](auto target) {
      if (whole_.transposed()) return pack_kept_columns(target, job, *mask_of(masks_, gate), staged_[task]);
      if constexpr (std::is_same_v<T, float>) {
        if (from.multiplier.terms_per_word() == 2) return pack_kept_pairs(target, job, kept);
      }
      pack_kept_rows(target, job, kept);
    });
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
