#pragma once

// The options and the step count of every class that updates weights on the device.

#include <cstdint>
#include <type_traits>

#include "trainkern/core/cuda/arrays.hpp"
#include "trainkern/rules/rule_owner.hpp"
#include "trainkern/sparse/cuda/finite.hpp"
#include "trainkern/sparse/cuda/update.hpp"

#define TRAINKERN_DETAIL_KERNEL "trainkern/rules/adagrad.inl"
#include "trainkern/simd/cuda/for_device.inl"
#define TRAINKERN_DETAIL_KERNEL "trainkern/rules/adam.inl"
#include "trainkern/simd/cuda/for_device.inl"
#define TRAINKERN_DETAIL_KERNEL "trainkern/rules/rowwise_adagrad.inl"
#include "trainkern/simd/cuda/for_device.inl"
#define TRAINKERN_DETAIL_KERNEL "trainkern/rules/sgd.inl"
#include "trainkern/simd/cuda/for_device.inl"

namespace trainkern::cuda {

using trainkern::AdagradOptions;
using trainkern::AdamOptions;
using trainkern::RowwiseAdagradOptions;
using trainkern::SgdOptions;

}  // namespace trainkern::cuda

namespace trainkern::detail::gpu {

template <class Rule>
struct SetRate {
  RuleState<Rule>* state;
  double learning_rate, gradient_limit;

  __device__ void operator()() const {
    state->learning_rate = learning_rate;
    state->gradient_limit = gradient_limit;
  }
};

/// The rule of an Owner, which derives from this, for weights of T. Owner::prepare_for(call, rule) comes before each
/// change of the options, and allocates for it.
///
/// The learning rate and the step count lie in device memory, so each replay of a graph finds the present ones.
template <class Owner, class T, class Rule>
class RuleOwner {
  using Options = typename Rule::Options;
  using State = RuleState<Rule>;
  static_assert(std::is_trivially_copyable_v<State>);

 public:
  /// On the stream, without waiting. Call it between the replays of a graph, not in it.
  ///
  /// Each setter throws Error on a value out of range, with nothing changed.
  void set_learning_rate(double learning_rate, const cuda::Context& context = {}) {
    Call call({name_, "set_learning_rate"}, context);
    Options options = options_;
    options.learning_rate = learning_rate;
    const State state = checked_state(call.check, options);
    call.once(SetRate<Rule>{on_device(call.check), learning_rate, state.gradient_limit});
    options_.learning_rate = learning_rate;
  }

  /// It waits. A graph that holds a step must then be captured again.
  void set_options(const Options& options, const cuda::Context& context = {}) {
    const Call call({name_, "set_options"}, context);
    State state = checked_state(call.check, options);
    state.step_count = read_step_count(call);
    static_cast<Owner&>(*this).prepare_for(call, state.rule);
    adopt(call, state);
  }

  /// These two wait. A step that was stopped does not count.
  void set_step_count(std::int64_t count, const cuda::Context& context = {}) {
    const Call call({name_, "set_step_count"}, context);
    checked_step_count(call.check, count);
    call.transfer_bytes(&on_device(call.check)->step_count, &count, sizeof count, cudaMemcpyHostToDevice);
  }
  [[nodiscard]] std::int64_t step_count(const cuda::Context& context = {}) const {
    return read_step_count({name_, context});
  }

  [[nodiscard]] const Options& options() const { return options_; }

 protected:
  // NOLINTNEXTLINE(bugprone-crtp-constructor-accessibility): an owner may derive through a base of its own
  RuleOwner(const Options& options, const char* name) : name_(name) {
    const Call call(name, {});
    const State state = checked_state(call.check, options);
    state_ = allocate<State>(call.check, 1);
    adopt(call, state);
  }

  void check_not_moved_from(const Check& check) const { check.that(state_ != nullptr, "this object was moved from"); }

  /// Checks the gradient if the options say so, and then counts the step and plans it.
  template <class Gradient>
  void start_step(Call& call, const Gradient& gradient, StepPlan<Rule>* plan) const {
    if (options_.check_finite) check_finite_on_device(call, gradient, &state_->gradient_limit);
    call.once(StartStep<Rule>{.state = state_.get(), .plan = plan});
  }

  const char* name_;

 private:
  /// The decay is checked here and not at the step, which a graph replays without the host.
  static State checked_state(const Check& check, const Options& options) {
    const Rule rule = checked_rule<Rule>(check, options);
    if (options.check_finite) check_decay(check, options.learning_rate, options.weight_decay);
    return {.rule = rule,
            .learning_rate = options.learning_rate,
            .gradient_limit = gradient_limit<Rule, Element<T>>({.learning_rate = options.learning_rate})};
  }

  State* on_device(const Check& check) const {
    check_not_moved_from(check);
    return state_.get();
  }

  [[nodiscard]] std::int64_t read_step_count(const Call& call) const {
    std::int64_t count = 0;
    call.transfer_bytes(&count, &on_device(call.check)->step_count, sizeof count, cudaMemcpyDeviceToHost);
    return count;
  }

  void adopt(const Call& call, const State& state) {
    call.transfer_bytes(state_.get(), &state, sizeof state, cudaMemcpyHostToDevice);
    options_ = state.rule.options();
  }

  Options options_;
  DevicePointer<State> state_;
};

}  // namespace trainkern::detail::gpu
