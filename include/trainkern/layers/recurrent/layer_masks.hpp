#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "trainkern/layers/recurrent/arguments.hpp"
#include "trainkern/rnn/tape.hpp"

namespace trainkern::detail {

/// What a layer draws for each training call: a mask for each use in its cell, or one for all, and zoneout's key.
class LayerMasks {
 public:
  /// The shape must outlive this. Throws Error on a rate outside [0, 1], or one that the cell would not use.
  TRAINKERN_DETAIL_NOINLINE LayerMasks(const Check& check, const CellShape& shape, const RecurrentOptions& options,
                                       bool one_for_all, SeedGenerator its_seeds)
      : seeds(std::move(its_seeds)),
        input_(check, "dropout", options.dropout, shape.input_masks, one_for_all),
        recurrent_(check, "recurrent_dropout", options.recurrent_dropout, shape.recurrent_masks, one_for_all),
        has_zoneout_(!shape.zoneout_masks.empty()),
        shared_by_batch_(options.shared_by_batch) {}

  /// Gives the call blank masks of the right shapes and scales. After this, draw() cannot fail for it.
  template <class T>
  TRAINKERN_DETAIL_NOINLINE void prepare(const Check& check, RnnForward<T>& call) {
    const std::uint64_t keys = input_.widths.size() + recurrent_.widths.size() + (has_zoneout_ ? 1 : 0);
    check.that(keys_left(seeds) >= keys, "the layer's generator was moved from, or has no keys left");
    for (Set* const set : {&input_, &recurrent_}) {
      for (std::size_t i = 0; i < set->widths.size(); ++i) set->masks.reserve(i, rows_for(call), set->widths[i]);
      const std::span<DropoutMask> masks = set->masks.resize(set->widths.size());
      for (std::size_t i = 0; i < masks.size(); ++i)
        MaskAccess::clear(masks[i], rows_for(call), set->widths[i], set->rate);
    }
    give_to(call, seeds.state());
  }

  /// Each mask takes one key, as in an RnnMaskCache.
  template <class T>
  TRAINKERN_DETAIL_NOINLINE void draw(RnnForward<T>& call, const Context& context) {
    for (Set* const set : {&input_, &recurrent_}) {
      const std::span<DropoutMask> masks = set->masks.resize(set->widths.size());
      for (std::size_t i = 0; i < masks.size(); ++i) {
        const Dropout dropout{.rate = set->rate, .key = next_in_training(seeds)};
        MaskAccess::draw(masks[i], {"Recurrent"}, rows_for(call), set->widths[i], dropout, context);
      }
    }
    give_to(call, has_zoneout_ ? next_in_training(seeds) : RandomKey{});
  }

  SeedGenerator seeds;

 private:
  /// The masks of the input, or those of the recurrent input.
  struct Set {
    Set(const Check& check, std::string_view name, double its_rate, std::span<const Index> uses, bool one_for_all)
        : rate(its_rate) {
      check.rate(name, rate);
      if (rate == 0) return;
      check.that(!uses.empty(), name, " is set, but this cell's equations never call CellBuilder::", name);
      widths = one_for_all ? uses.first(1) : uses;
    }

    double rate;
    std::span<const Index> widths;  // none at rate 0
    OwnMasks masks;
  };

  template <class T>
  [[nodiscard]] Index rows_for(const RnnForward<T>& call) const {
    return shared_by_batch_ ? 1 : call.x.batch();
  }

  template <class T>
  void give_to(RnnForward<T>& call, RandomKey zoneout_key) const {
    call.input_masks = input_.masks.get();
    call.recurrent_masks = recurrent_.masks.get();
    call.zoneout_key = zoneout_key;
  }

  Set input_, recurrent_;
  bool has_zoneout_, shared_by_batch_;
};

}  // namespace trainkern::detail
