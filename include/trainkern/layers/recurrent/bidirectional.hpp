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
/// In states, and in concatenated outputs, the forward direction has the first `units` columns. `last` joins the
/// final states, which lie at opposite ends of the sequence. See calls.hpp for forward and backward.
template <class Layer>
class Bidirectional
    : public Module,
      public detail::RecurrentCalls<Bidirectional<Layer>, typename Layer::Scalar, detail::BidirectionalTape<Layer>>,
      public detail::TorchLayer {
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

  void forward_in(detail::Phase phase, const RecurrentForward<Scalar>& a, Tape& tape, const Context& context) {
    using namespace detail;
    if (phase == Phase::rehearsal) check_layer_call({"Bidirectional::forward"}, *this, a);
    const bool training = a.training && this->training();
    y_.start(merge_, a.x.steps(), a.x.batch(), units(), training);
    last_.start(merge_, 1, a.x.batch(), units(), training);
    for (const int side : {0, 1}) {
      RecurrentForward<Scalar> part = with_state_columns(a, y_.half(side));
      part.y = y_.part(side, a.y);
      part.last = only_step(last_.part(side, one_step(a.last)));
      part.training = training;
      LayerAccess::forward(phase, layer(side), part, side == 0 ? tape.forward_ : tape.backward_, context);
    }
    if (training) {
      tape.y_.reserve_for(y_);
      tape.last_.reserve_for(last_);
    }
    if (phase == Phase::rehearsal) return;

    y_.join(a.y);
    last_.join(one_step(a.last));
    if (!training) return;
    tape.y_ = y_;
    tape.last_ = last_;
    tape.label_.write(*this, a.x);
  }

  void backward_in(detail::Phase phase, const RecurrentBackward<Scalar>& a, Tape& tape, const Context& context) {
    using namespace detail;
    if (phase == Phase::rehearsal) tape.label_.check_backward({"Bidirectional::backward"}, *this, a);
    SequenceView<Scalar> second_d_x;
    if (a.d_x.given()) second_d_x = d_x_.sequence(a.d_x.steps(), a.d_x.batch(), a.d_x.features());
    for (const int side : {0, 1}) {
      RecurrentBackward<Scalar> part = with_state_columns(a, tape.y_.half(side));
      part.d_y = tape.y_.gradient(phase, side, a.d_y, d_y_);
      part.d_last = only_step(tape.last_.gradient(phase, side, one_step(a.d_last), d_last_));
      part.d_x = side == 0 ? a.d_x : second_d_x;
      LayerAccess::backward(phase, layer(side), part, side == 0 ? tape.forward_ : tape.backward_, context);
    }
    if (phase == Phase::rehearsal) return;

    map_elements(std::plus<>(), a.d_x, a.d_x, second_d_x);
    tape.label_.erase();
  }

  void name_for_torch(detail::TorchNames& names, const detail::TorchPlace& place) override {
    names.check.that(merge_ == Merge::concatenate, "PyTorch's bidirectional layers only concatenate");
    names.add_part(*forward_, place);
    names.add_part(*backward_, {.layer = place.layer, .reverse = true});
  }

  [[nodiscard]] std::uint64_t weights_version() const {
    return detail::LayerAccess::weights_version(*forward_) + detail::LayerAccess::weights_version(*backward_);
  }

  Tracked<Layer> forward_, backward_;
  Merge merge_;
  detail::Merger<Scalar> y_, last_;
  detail::ViewBuffer<Scalar> d_x_, d_y_, d_last_;
};

}  // namespace trainkern
