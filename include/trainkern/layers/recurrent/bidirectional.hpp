#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <functional>

#include "trainkern/layers/recurrent/merge.hpp"
#include "trainkern/layers/recurrent/recurrent.hpp"
#include "trainkern/tracking/tracked.hpp"

namespace trainkern {
namespace detail {

template <class Layer>
class BidirectionalTape {
 public:
  void clear() {
    for (auto& side : sides_) side.clear();
  }

 private:
  friend Bidirectional<Layer>;
  std::array<typename Layer::Tape, 2> sides_;
  Merger<typename Layer::Scalar> y_, last_;
};

}  // namespace detail

/// Two layers that read a sequence in opposite directions: Bidirectional<Lstm<T>>, or of any other cell.
///
/// In states, and in concatenated outputs, the forward direction has the first half of the columns. `last` joins the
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

  /// Each direction has weights and masks of its own, from a fork of the generator.
  /// `more` is passed on to the layers' constructors. Throws Error as Layer does, or if options.reverse is set.
  template <class... More>
  Bidirectional(Index inputs, Index units, SeedGenerator seeds, const RecurrentOptions& options = {},
                Merge merge = Merge::concatenate, const More&... more)
      : forward_(*this, "forward_layer", inputs, units, seeds.fork("forward"), directed(options, false), more...),
        backward_(*this, "backward_layer", inputs, units, seeds.fork("backward"), directed(options, true), more...),
        merge_(merge) {
    seeds.next();  // throws for a generator that another layer has taken, whose forks would repeat that layer
  }

  /// The same for a Recurrent.
  template <std::convertible_to<CellDefinition> Definition>
  Bidirectional(const Definition& definition, Index inputs, Index units, SeedGenerator seeds,
                const RecurrentOptions& options = {}, Merge merge = Merge::concatenate)
      : forward_(*this, "forward_layer", CellDefinition(definition), inputs, units, seeds.fork("forward"),
                 directed(options, false)),
        backward_(*this, "backward_layer", CellDefinition(definition), inputs, units, seeds.fork("backward"),
                  directed(options, true)),
        merge_(merge) {
    seeds.next();  // as above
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
  [[nodiscard]] Index outputs() const { return merge_ == Merge::concatenate ? 2 * side_outputs() : side_outputs(); }
  [[nodiscard]] Index state_size() const { return 2 * forward_->state_size(); }
  [[nodiscard]] Index c_size() const { return 2 * forward_->c_size(); }
  [[nodiscard]] Merge merge() const { return merge_; }

 private:
  friend class detail::RecurrentCalls<Bidirectional, Scalar, Tape>;
  friend Stacked<Bidirectional>;
  using Merger = detail::Merger<Scalar>;

  static RecurrentOptions directed(RecurrentOptions options, bool reverse) {
    if (options.reverse) detail::fail("Bidirectional", "reverse is set, but this layer runs in both directions");
    options.reverse = reverse;
    return options;
  }

  Layer& layer(std::size_t side) { return side == 0 ? *forward_ : *backward_; }

  [[nodiscard]] Index side_outputs() const { return forward_->outputs(); }
  [[nodiscard]] detail::StateColumns states_of(std::size_t side) const {
    return {.h = Merger::half(side, forward_->state_size()), .c = Merger::half(side, forward_->c_size())};
  }

  /// Whether the two directions' outputs go to the tape, since the gradient of each needs the other.
  [[nodiscard]] bool keeps_factors(const RecurrentForward<Scalar>& a) const {
    return merge_ == Merge::multiply && a.training && training();
  }

  RecurrentForward<Scalar> part_of(const RecurrentForward<Scalar>& a, std::size_t side, Tape& tape) {
    RecurrentForward<Scalar> part = detail::with_state_columns(a, states_of(side));
    part.training = a.training && training();
    if (keeps_factors(a)) {
      part.y = tape.y_.factor(side, a.x.steps(), a.x.batch(), side_outputs());
      part.last = tape.last_.factor(side, 1, a.x.batch(), side_outputs()).step(0);
    } else {
      part.y = y_.part(merge_, side, a.y);
      part.last = detail::only_step(last_.part(merge_, side, detail::one_step(a.last)));
    }
    return part;
  }

  RecurrentBackward<Scalar> part_of(const RecurrentBackward<Scalar>& a, std::size_t side) {
    RecurrentBackward<Scalar> part = detail::with_state_columns(a, states_of(side));
    part.d_y = Merger::gradient(merge_, side, a.d_y, d_y_);
    part.d_last = detail::only_step(Merger::gradient(merge_, side, detail::one_step(a.d_last), d_last_));
    if (side == 1) part.d_x = d_x_.like(a.d_x);
    return part;
  }

  void prepare_forward(const RecurrentForward<Scalar>& a, Tape& tape, const Context& context) {
    detail::check_layer_call(detail::Check{"Bidirectional", "forward"}, *this, a);
    for (std::size_t side = 0; side < 2; ++side)
      layer(side).prepare_forward(part_of(a, side, tape), tape.sides_[side], context);
  }

  void run_forward(const RecurrentForward<Scalar>& a, Tape& tape, const Context& context) {
    if (a.training && training()) tape.clear();  // a part in evaluation must not leave an earlier call there
    for (std::size_t side = 0; side < 2; ++side)
      layer(side).run_forward(part_of(a, side, tape), tape.sides_[side], context);
    (keeps_factors(a) ? tape.y_ : y_).join(merge_, a.y);
    (keeps_factors(a) ? tape.last_ : last_).join(merge_, detail::one_step(a.last));
  }

  void prepare_backward(const RecurrentBackward<Scalar>& a, Tape& tape, const Context& context) {
    const detail::Check check{"Bidirectional", "backward"};
    check.that(!tape.sides_[0].empty(), detail::tape_not_filled);
    detail::check_layer_call(check, *this, a, tape.sides_[0].steps(), tape.sides_[0].batch());
    for (std::size_t side = 0; side < 2; ++side)
      layer(side).prepare_backward(part_of(a, side), tape.sides_[side], context);
  }

  void run_backward(const RecurrentBackward<Scalar>& a, Tape& tape, const Context& context) {
    for (std::size_t side = 0; side < 2; ++side) {
      tape.y_.split(merge_, side, a.d_y, d_y_);
      tape.last_.split(merge_, side, detail::one_step(a.d_last), d_last_);
      layer(side).run_backward(part_of(a, side), tape.sides_[side], context);
    }
    detail::map_elements(std::plus<>(), a.d_x, a.d_x, d_x_.like(a.d_x));
  }

  void name_for_torch(detail::TorchNames& names, const detail::TorchPlace& place) override {
    names.check.that(merge_ == Merge::concatenate, "PyTorch's bidirectional layers only concatenate");
    names.add_part(*forward_, place);
    names.add_part(*backward_, {.layer = place.layer, .reverse = true});
  }

  Tracked<Layer> forward_, backward_;
  Merge merge_;
  Merger y_, last_;
  detail::ViewBuffer<Scalar> d_x_, d_y_, d_last_;
};

}  // namespace trainkern
