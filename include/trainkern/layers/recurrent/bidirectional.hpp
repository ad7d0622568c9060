#pragma once

#include <cstdint>
#include <functional>

#include "trainkern/layers/recurrent/merge.hpp"
#include "trainkern/layers/recurrent/part_seeds.hpp"
#include "trainkern/layers/recurrent/recurrent.hpp"
#include "trainkern/tracking/tracked.hpp"

namespace trainkern {

template <class Layer>
class Bidirectional;

namespace detail {

template <class Layer>
class BidirectionalTape {
  friend Bidirectional<Layer>;
  TapeLabel label_;
  typename Layer::Tape forward_, backward_;
  Merger<typename Layer::Scalar> y_, last_;
};

}  // namespace detail

/// Two layers that read a sequence in opposite directions: Bidirectional<Lstm<T>> or Bidirectional<Gru<T>>.
///
/// In states, and in concatenated outputs, the forward direction has the first `units` columns.
template <class Layer>
class Bidirectional : public Module,
                      public detail::MistypedCalls<typename Layer::Scalar, detail::BidirectionalTape<Layer>> {
 public:
  using Scalar = typename Layer::Scalar;
  static constexpr bool has_c = Layer::has_c;

  /// What backward needs of one forward.
  using Tape = detail::BidirectionalTape<Layer>;

  /// Each direction has weights and masks of its own, and so has each Bidirectional that is built from one generator.
  /// Throws Error as Layer does, or if options.reverse is set.
  Bidirectional(Index inputs, Index units, const SeedGenerator& seeds, const RecurrentOptions& options = {},
                Merge merge = Merge::concatenate)
      : Bidirectional(detail::PartSeeds(seeds, detail::PartSeeds::bidirectional), inputs, units, options, merge) {}

  using detail::MistypedCalls<Scalar, Tape>::forward;
  using detail::MistypedCalls<Scalar, Tape>::backward;

  /// As Layer's. `last` joins the final states, which lie at opposite ends of the sequence.
  void forward(const RecurrentForward<Scalar>& arguments, const Context& context = {}) {
    forward(arguments, tape_, context);
  }

  void forward(const RecurrentForward<Scalar>& arguments, Tape& tape, const Context& context = {}) {
    using namespace detail;
    check_layer_call({"Bidirectional::forward"}, *this, arguments);
    const RecurrentForward<Scalar>& a = arguments;
    const bool training = a.training && this->training();
    y_.start(merge_, a.x.steps(), a.x.batch(), units(), training);
    last_.start(merge_, 1, a.x.batch(), units(), training);
    for (const int side : {0, 1}) {
      RecurrentForward<Scalar> part = with_state_columns(a, y_.half(side));
      part.y = y_.part(side, a.y);
      part.last = only_step(last_.part(side, one_step(a.last)));
      part.training = training;
      layer(side).forward(part, side == 0 ? tape.forward_ : tape.backward_, context);
    }
    y_.join(a.y);
    last_.join(one_step(a.last));
    if (!training) return;
    // Only now, so that a refused call leaves the tape as it was.
    tape.y_ = y_;
    tape.last_ = last_;
    tape.label_.write(*this, a.x);
  }

  /// As Layer's.
  void backward(const RecurrentBackward<Scalar>& arguments, const Context& context = {}) {
    backward(arguments, tape_, context);
  }

  void backward(const RecurrentBackward<Scalar>& arguments, Tape& tape, const Context& context = {}) {
    using namespace detail;
    tape.label_.check_backward({"Bidirectional::backward"}, *this, arguments);
    const RecurrentBackward<Scalar>& a = arguments;
    SequenceView<Scalar> second_d_x;
    if (a.d_x.given()) second_d_x = d_x_.sequence(a.d_x.steps(), a.d_x.batch(), a.d_x.features());
    for (const int side : {0, 1}) {
      RecurrentBackward<Scalar> part = with_state_columns(a, tape.y_.half(side));
      part.d_y = tape.y_.gradient(side, a.d_y);
      part.d_last = only_step(tape.last_.gradient(side, one_step(a.d_last)));
      part.d_x = side == 0 ? a.d_x : second_d_x;
      layer(side).backward(part, side == 0 ? tape.forward_ : tape.backward_, context);
    }
    map_elements(std::plus<Scalar>(), a.d_x, a.d_x, second_d_x);
    tape.label_.erase();
  }

  /// Makes a stateful layer's next call start from zeros, with any batch size.
  void reset_state() {
    forward_->reset_state();
    backward_->reset_state();
  }

  [[nodiscard]] Layer& forward_layer() { return *forward_; }
  [[nodiscard]] Layer& backward_layer() { return *backward_; }
  [[nodiscard]] const Layer& forward_layer() const { return *forward_; }
  [[nodiscard]] const Layer& backward_layer() const { return *backward_; }

  [[nodiscard]] Index inputs() const { return forward_->inputs(); }
  [[nodiscard]] Index units() const { return forward_->units(); }
  [[nodiscard]] Index outputs() const { return merge_ == Merge::concatenate ? 2 * units() : units(); }
  [[nodiscard]] Index state_size() const { return 2 * units(); }
  [[nodiscard]] Merge merge() const { return merge_; }

 private:
  friend struct detail::LayerAccess;

  Bidirectional(const detail::PartSeeds& seeds, Index inputs, Index units, const RecurrentOptions& options, Merge merge)
      : forward_(*this, "forward_layer", inputs, units, seeds.fork("forward"), directed(options, false)),
        backward_(*this, "backward_layer", inputs, units, seeds.fork("backward"), directed(options, true)),
        merge_(merge) {
    seeds.commit();
  }

  static RecurrentOptions directed(RecurrentOptions options, bool reverse) {
    if (options.reverse) detail::fail("Bidirectional", "reverse is set, but this layer runs in both directions");
    options.reverse = reverse;
    return options;
  }

  Layer& layer(int side) { return side == 0 ? *forward_ : *backward_; }

  [[nodiscard]] bool all_in_training() const { return training() && forward_->training() && backward_->training(); }

  void check_carried(const detail::Check& check, const RecurrentForward<Scalar>& arguments) const {
    detail::LayerAccess::check_carried(check, *forward_, arguments);
    detail::LayerAccess::check_carried(check, *backward_, arguments);
  }

  [[nodiscard]] std::uint64_t weights_version() const {
    return detail::LayerAccess::weights_version(*forward_) + detail::LayerAccess::weights_version(*backward_);
  }

  Tracked<Layer> forward_, backward_;
  Merge merge_;
  Tape tape_;
  detail::Merger<Scalar> y_, last_;
  detail::ViewBuffer<Scalar> d_x_;
};

}  // namespace trainkern
