#pragma once

#include <cstdint>

#include "trainkern/layers/recurrent/merge.hpp"
#include "trainkern/layers/recurrent/recurrent.hpp"

namespace trainkern {

/// Two layers that read a sequence in opposite directions: Bidirectional<Lstm<T>> or Bidirectional<Gru<T>>.
///
/// In states, and in concatenated outputs, the forward direction has the first `units` columns.
template <class Layer>
class Bidirectional : public Module {
 public:
  using Scalar = typename Layer::Scalar;
  static constexpr bool has_c = Layer::has_c;

  /// What backward needs of one forward.
  class Tape {
    friend Bidirectional;
    detail::TapeLabel label_;
    typename Layer::Tape forward_, backward_;
    detail::Merger<Scalar> y_, last_;
  };

  /// Each direction has weights and masks of its own. Throws Error as Layer does, or if options.reverse is set.
  Bidirectional(Index inputs, Index units, const SeedGenerator& seeds, const RecurrentOptions& options = {},
                Merge merge = Merge::concatenate)
      : forward_(*this, "forward_layer", inputs, units, seeds.fork("forward"), directed(options, false)),
        backward_(*this, "backward_layer", inputs, units, seeds.fork("backward"), directed(options, true)),
        merge_(merge) {}

  /// As Layer's. `last` joins the final states, which lie at opposite ends of the sequence.
  void forward(const RecurrentForward<Scalar>& arguments, const Context& context = {}) {
    forward(arguments, tape_, context);
  }

  void forward(const RecurrentForward<Scalar>& arguments, Tape& tape, const Context& context = {}) {
    using namespace detail;
    check_layer_call({"Bidirectional::forward"}, *this, arguments);
    const auto& [x, y, last, h0, c0, h, c, lengths, valid, starts, training] = arguments;
    y_.start(merge_, x.steps(), x.batch(), units(), training);
    last_.start(merge_, 1, x.batch(), units(), training);
    for (const int side : {0, 1}) {
      const Range half = y_.half(side);
      layer(side).forward(
          {x, y_.part(side, y), only_step(last_.part(side, one_step(last))), columns_of(h0, half), columns_of(c0, half),
           columns_of(h, half), columns_of(c, half), lengths, valid, starts, training},
          side == 0 ? tape.forward_ : tape.backward_, context);
    }
    y_.join(y);
    last_.join(one_step(last));
    if (!training) return;
    // Only now, so that a refused call leaves the tape as it was.
    tape.y_ = y_;
    tape.last_ = last_;
    tape.label_.write(*this, x);
  }

  /// As Layer's.
  void backward(const RecurrentBackward<Scalar>& arguments, const Context& context = {}) {
    backward(arguments, tape_, context);
  }

  void backward(const RecurrentBackward<Scalar>& arguments, Tape& tape, const Context& context = {}) {
    using namespace detail;
    tape.label_.check_backward({"Bidirectional::backward"}, *this, arguments);
    const auto& [d_y, d_last, d_x, d_h, d_c, d_h0, d_c0] = arguments;
    SequenceView<Scalar> second_d_x;
    if (d_x.given()) second_d_x = d_x_.sequence(d_x.steps(), d_x.batch(), d_x.features());
    for (const int side : {0, 1}) {
      const Range half = tape.y_.half(side);
      layer(side).backward({tape.y_.gradient(side, d_y), only_step(tape.last_.gradient(side, one_step(d_last))),
                            side == 0 ? d_x : second_d_x, columns_of(d_h, half), columns_of(d_c, half),
                            columns_of(d_h0, half), columns_of(d_c0, half)},
                           side == 0 ? tape.forward_ : tape.backward_, context);
    }
    map_elements(
        d_x, [](Scalar a, Scalar b) { return a + b; }, d_x, second_d_x);
    tape.label_ = {};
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

  static RecurrentOptions directed(RecurrentOptions options, bool reverse) {
    if (options.reverse) detail::fail("Bidirectional", "reverse is set, but this layer runs in both directions");
    options.reverse = reverse;
    return options;
  }

  Layer& layer(int side) { return side == 0 ? *forward_ : *backward_; }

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
