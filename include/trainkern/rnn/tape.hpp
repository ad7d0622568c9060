#pragma once

#include <algorithm>
#include <atomic>
#include <utility>
#include <vector>

#include "trainkern/matmul/cpu/rows.hpp"
#include "trainkern/rnn/cell_shape.hpp"
#include "trainkern/rnn/plan.hpp"
#include "trainkern/rnn/snapshot.hpp"

namespace trainkern {
namespace detail {

/// What happened to one sample at one step.
struct Visit {
  bool valid = false;   // it is not padding
  bool reset = false;   // its state was zeroed first
  bool output = false;  // it has an output, not zeros
  Index record = 0;     // where a valid step's record lies in the tape

  /// The sample's visit to step t, where `previous` is its visit to the step processed before.
  template <class T>
  TRAINKERN_DETAIL_HOST_DEVICE static Visit to(const RnnForward<T>& arguments, const RnnOptions& options, Index t,
                                               Index sample, const Visit& previous) {
    const bool valid = is_valid(arguments, t, sample);
    const bool reset = arguments.reset.given() && arguments.reset(t, sample, 0);
    const bool repeats = options.padded_output == PaddedOutput::repeat && previous.output && !reset;
    return {.valid = valid, .reset = reset, .output = valid || repeats};
  }

  template <class T>
  TRAINKERN_DETAIL_HOST_DEVICE static bool is_valid(const RnnForward<T>& arguments, Index t, Index sample) {
    if (arguments.lengths.given()) return t < arguments.lengths[sample];
    return !arguments.valid.given() || arguments.valid(t, sample, 0);
  }
};

/// Masks that keep their memory from call to call.
class OwnMasks {
 public:
  /// After this, the i-th can be set in that shape without failing.
  TRAINKERN_DETAIL_NOINLINE void reserve(std::size_t i, Index rows, Index cols) {
    while (masks_.size() <= i) masks_.emplace_back();
    MaskAccess::reserve(masks_[i], rows, cols);
  }
  void reserve(Masks masks) {
    for (std::size_t i = 0; i < masks.size(); ++i) reserve(i, masks[i].rows(), masks[i].cols());
  }

  /// Puts the first `count` masks in use, and returns them to be set. They must have been reserved.
  std::span<DropoutMask> resize(std::size_t count) {
    count_ = count;
    return {masks_.data(), count_};
  }
  TRAINKERN_DETAIL_NOINLINE void assign(Masks masks) {
    std::copy(masks.begin(), masks.end(), resize(masks.size()).begin());
  }

  [[nodiscard]] Masks get() const { return {masks_.data(), std::min(count_, masks_.size())}; }

 private:
  std::vector<DropoutMask> masks_;
  std::size_t count_ = 0;
};

/// What a forward pass leaves for backward.
template <class T>
struct Recording {
  Snapshot weights;  // without a token, there is nothing to go back through
  Index steps = 0, batch = 0, record_stride = 0;
  OwnMasks input_masks, recurrent_masks;
  OwnMasks zoneout_masks;  // they have a row for each step and sample
  Buffer<Visit> visits;
  Buffer<T> records;
  Buffer<Index> group_edges;  // the first sample of each group of the forward pass, and then the batch size

  /// Keeps what it holds, and makes room for a batch without padding, so that other lengths need no more.
  template <class X>
  void reserve(const CellShape& shape, Index stride, const RnnForward<X>& arguments) {
    const Index visit_count = checked_product("RnnTape", arguments.x.steps(), arguments.x.batch());
    visits.reserve_exactly(visit_count);
    records.reserve_exactly(checked_product("RnnTape", visit_count, stride));
    input_masks.reserve(arguments.input_masks);
    recurrent_masks.reserve(arguments.recurrent_masks);
    for (std::size_t i = 0; i < shape.zoneout_masks.size(); ++i)
      zoneout_masks.reserve(i, visit_count, shape.zoneout_masks[i].width);
  }

  /// Sizes the recording for a new call, copies its dropout masks and draws its zoneout masks. Call reserve() first.
  template <class X>
  void start(const CellShape& shape, Index stride, const RnnForward<X>& arguments, const Context& context) {
    steps = arguments.x.steps();
    batch = arguments.x.batch();
    record_stride = stride;
    visits.resize_for_overwrite(steps * batch);
    records.resize_for_overwrite(visits.size() * stride);
    input_masks.assign(arguments.input_masks);
    recurrent_masks.assign(arguments.recurrent_masks);
    draw_zoneout_masks(shape, arguments.zoneout_key, context);
  }

  Visit& visit(Index t, Index sample) { return visits[t * batch + sample]; }
  Rows<T> rows() { return {.data = records.data(), .stride = record_stride}; }
  [[nodiscard]] CallMasks masks() const {
    return {.input = input_masks.get(), .recurrent = recurrent_masks.get(), .zoneout = zoneout_masks.get()};
  }

 private:
  /// The masks take consecutive draws of one key.
  void draw_zoneout_masks(const CellShape& shape, RandomKey key, const Context& context) {
    const std::span<DropoutMask> drawn = zoneout_masks.resize(shape.zoneout_masks.size());
    Index offset = 0;
    for (std::size_t i = 0; i < drawn.size(); ++i) {
      const auto [width, rate] = shape.zoneout_masks[i];
      MaskAccess::draw(drawn[i], {"RnnTape"}, visits.size(), width, {.rate = rate, .key = key, .offset = offset},
                       context);
      offset += visits.size() * width;
    }
  }
};

/// A tape's workspace. Several threads may evaluate with the same tape, but only one at a time gets this memory.
class TapeScratch {
 public:
  TapeScratch() = default;
  TapeScratch(const TapeScratch& /*other*/) {}
  TapeScratch(TapeScratch&& other) noexcept : workspace_(std::move(other.workspace_)) {}
  TapeScratch& operator=(TapeScratch other) noexcept {
    workspace_ = std::move(other.workspace_);
    return *this;
  }

  /// The workspace of one call: the context's, or else the tape's, or a new one while that is in use.
  class Reservation {
   public:
    Reservation(TapeScratch& scratch, const Context& context) : scratch_(scratch), workspace_(context.workspace) {
      if (workspace_ != nullptr) return;
      const bool in_use = scratch.busy_.test_and_set(std::memory_order_acquire);
      workspace_ = in_use ? &spare_ : &scratch.workspace_;
    }
    Reservation(const Reservation&) = delete;
    Reservation& operator=(const Reservation&) = delete;
    ~Reservation() {
      if (workspace_ == &scratch_.workspace_) scratch_.busy_.clear(std::memory_order_release);
    }

    [[nodiscard]] Workspace& workspace() const { return *workspace_; }

   private:
    TapeScratch& scratch_;
    Workspace* workspace_;
    Workspace spare_;
  };

  [[nodiscard]] Index bytes() const { return workspace_.bytes(); }

 private:
  Workspace workspace_;
  std::atomic_flag busy_;
};

}  // namespace detail

/// A copy of all that backward needs from one training call of forward. It reuses its memory from call to call.
template <class T>
class RnnTape {
 public:
  /// Whether backward has nothing to use: the tape was never filled, or a backward or clear() has emptied it.
  [[nodiscard]] bool empty() const { return recording_.weights.token == nullptr; }

  /// Makes it empty, and keeps its memory.
  void clear() { recording_.weights.token = nullptr; }

  /// The sizes of the call that last filled it.
  [[nodiscard]] Index steps() const { return recording_.steps; }
  [[nodiscard]] Index batch() const { return recording_.batch; }

  /// The memory held, not counting the masks, which take one bit for each element.
  [[nodiscard]] Index bytes() const {
    return recording_.visits.bytes() + recording_.records.bytes() + scratch_.bytes();
  }

 private:
  template <class>
  friend class RecurrentCell;
  detail::Recording<Compute<T>> recording_;
  detail::TapeScratch scratch_;
};

}  // namespace trainkern
