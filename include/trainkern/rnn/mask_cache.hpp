#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "trainkern/dropout/mask.hpp"

namespace trainkern {

/// The masks that an RnnMaskCache draws.
struct RnnDropout {
  double dropout = 0, recurrent_dropout = 0;  ///< The rates for the input and for the recurrent input.
  int mask_count = 1;                         ///< 1 for a mask that all gates share, or the number of gates.
  bool shared_by_batch = false;               ///< Draws masks of one row, so that all samples drop the same units.
};

namespace detail {

/// All of an RnnMaskCache that is the same for the masks of the host and of the device.
template <class Mask>
class MaskCache {
 public:
  /// Marks one sequence. When it ends, also through an exception, the masks are forgotten.
  class Scope {
   public:
    Scope(Scope&& other) noexcept : cache_(std::exchange(other.cache_, nullptr)) {}
    Scope& operator=(Scope&&) = delete;
    ~Scope() {
      if (cache_ == nullptr) return;
      cache_->reset();
      cache_->in_sequence_ = false;
    }

   private:
    friend class MaskCache;
    explicit Scope(MaskCache& cache) : cache_(&cache) { cache.in_sequence_ = true; }
    MaskCache* cache_;
  };

  /// Throws Error if a rate lies outside [0, 1] or mask_count is below 1.
  MaskCache(const RnnDropout& options, SeedGenerator seeds)
      : seeds_(std::move(seeds)),
        input_(make_masks("dropout", options.dropout, options.mask_count)),
        recurrent_(make_masks("recurrent_dropout", options.recurrent_dropout, options.mask_count)),
        shared_by_batch_(options.shared_by_batch) {}

  /// Opens a sequence; the cache must stay where it is until that ends. Throws Error if one is open already.
  [[nodiscard]] Scope sequence() {
    if (in_sequence_) fail("RnnMaskCache::sequence", "a sequence is open already");
    return Scope(*this);
  }

  /// After a reset, the next request draws new masks, even within a sequence.
  void reset_input_masks() { input_.drawn = false; }
  void reset_recurrent_masks() { recurrent_.drawn = false; }
  void reset() {
    reset_input_masks();
    reset_recurrent_masks();
  }

  /// The generator that the masks take their keys from.
  [[nodiscard]] SeedGenerator& seeds() { return seeds_; }
  [[nodiscard]] const SeedGenerator& seeds() const { return seeds_; }

 protected:
  struct Masks {
    double rate = 0;
    std::vector<Mask> masks;
    bool drawn = false;
  };

  TRAINKERN_DETAIL_NOINLINE static Masks make_masks(std::string_view rate_name, double rate, int count) {
    const Check check{"RnnMaskCache"};
    check.rate(rate_name, rate);
    check.that(count >= 1, "mask_count is ", count, ", but must be at least 1");
    return {.rate = rate, .masks = std::vector<Mask>(rate > 0 ? static_cast<std::size_t>(count) : 0)};
  }

  [[nodiscard]] Index rows_for(Index batch) const { return shared_by_batch_ ? 1 : batch; }

  /// After this, drawing masks of that shape cannot fail.
  template <class Access>
  TRAINKERN_DETAIL_NOINLINE void reserve(Masks& set, Index batch, Index cols, const Access& access) {
    if (!set.masks.empty() && keys_left(seeds_) < input_.masks.size() + recurrent_.masks.size())
      fail("RnnMaskCache", "its generator was moved from, or has no keys left");
    for (Mask& mask : set.masks) access.reserve(mask, rows_for(batch), cols);
  }

  /// Returns the set's masks, and first draws them if this sequence has not yet. `access` has the functions reserve
  /// and draw of MaskAccess.
  template <class Access>
  TRAINKERN_DETAIL_NOINLINE std::span<const Mask> get(const Check& check, Masks& set, Index batch, Index cols,
                                                      const Access& access) {
    check.not_negative(batch, cols);
    const Index rows = rows_for(batch);
    if (set.rate == 0) return {};
    check.that(!set.masks.empty(), "this cache was moved from");
    check.that(in_sequence_, "masks are drawn only inside a sequence: hold on to the result of sequence() first");
    if (!set.drawn) {
      reserve(set, batch, cols, access);
      for (Mask& mask : set.masks)
        access.draw(mask, check, rows, cols, {.rate = set.rate, .key = next_in_training(seeds_)});
      set.drawn = true;
    }
    const Mask& first = set.masks.front();
    check.that(first.rows() == rows && first.cols() == cols, "asked for ", batch, " x ", cols,
               ", but this sequence's masks are ", first.rows(), " x ", first.cols());
    return set.masks;
  }

  SeedGenerator seeds_;
  Masks input_, recurrent_;
  bool shared_by_batch_, in_sequence_ = false;
};

}  // namespace detail

/// Draws a sequence's dropout masks once, and gives the same ones at each of its steps.
///
/// It serves the library's cells and those that users write. Each mask takes one key from the generator. A Module
/// holds it as a Saved<RnnMaskCache>, so that a resumed run goes on with the next masks.
class RnnMaskCache : public detail::MaskCache<DropoutMask> {
 public:
  using MaskCache::MaskCache;

  /// mask_count masks of batch x inputs, or of 1 x inputs if the batch shares them; none at rate 0.
  ///
  /// They are valid until they are next drawn.
  /// Throws Error outside a sequence(), and if this sequence's masks have another shape.
  std::span<const DropoutMask> input_masks(Index batch, Index inputs) {
    return get({"RnnMaskCache::input_masks"}, input_, batch, inputs, detail::MaskAccess{});
  }

  /// The same for the recurrent input: batch x units.
  std::span<const DropoutMask> recurrent_masks(Index batch, Index units) {
    return get({"RnnMaskCache::recurrent_masks"}, recurrent_, batch, units, detail::MaskAccess{});
  }
};

}  // namespace trainkern
