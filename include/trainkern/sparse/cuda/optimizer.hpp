#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "trainkern/core/cuda/arrays.hpp"
#include "trainkern/rules/rule_owner.hpp"
#include "trainkern/sparse/cuda/update.hpp"
#include "trainkern/sparse/table_step.hpp"

#define TRAINKERN_DETAIL_KERNEL "trainkern/rules/adagrad.inl"
#include "trainkern/simd/cuda/for_device.inl"
#define TRAINKERN_DETAIL_KERNEL "trainkern/rules/adam.inl"
#include "trainkern/simd/cuda/for_device.inl"
#define TRAINKERN_DETAIL_KERNEL "trainkern/rules/rowwise_adagrad.inl"
#include "trainkern/simd/cuda/for_device.inl"
#define TRAINKERN_DETAIL_KERNEL "trainkern/rules/sgd.inl"
#include "trainkern/simd/cuda/for_device.inl"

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

/// An update rule with its slots, for one matrix that the caller owns: what lazy and dense steps share.
///
/// The learning rate and the step count lie in device memory, so each replay of a graph finds the present ones.
template <class T, class Rule>
class Optimizer {
 protected:
  using W = Element<T>;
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
  [[nodiscard]] Index rows() const { return rows_; }
  [[nodiscard]] Index cols() const { return cols_; }

  /// As on the host. They are writable so that a run can be resumed.
  [[nodiscard]] cuda::MatrixView<float> slot(std::string_view name) { return named(name); }
  [[nodiscard]] cuda::MatrixView<const float> slot(std::string_view name) const { return named(name); }
  [[nodiscard]] cuda::MatrixView<float> momentum() { return named("momentum"); }
  [[nodiscard]] cuda::MatrixView<float> velocity() { return named("velocity"); }
  [[nodiscard]] cuda::MatrixView<const float> momentum() const { return named("momentum"); }
  [[nodiscard]] cuda::MatrixView<const float> velocity() const { return named("velocity"); }

 protected:
  Optimizer(Index rows, Index cols, const Options& options, const char* name) : name_(name), rows_(rows), cols_(cols) {
    const Call call(name, {});
    const State state = checked_state(call.check, options);
    checked_size(call.check, rows, cols);
    state_ = allocate<State>(call.check, 1);
    adopt(call, state);
  }

  /// Checks the shapes of a step, whose gradient has `count` rows.
  [[nodiscard]] Weights<W> checked_weights(const Check& check, cuda::MatrixView<T> weights, Index count,
                                           MatrixView<const float> grads, VectorView<std::int64_t> counts) const {
    const SlottedTable<W> table{
        .weights = unwrap(weights), .slots = {unwrap(slots_[0]), unwrap(slots_[1])}, .counts = counts};
    on_device(check);
    check.required("table", table.weights, rows_, cols_);
    check_grads(check, Rule::kind, table, count, grads);
    std::int64_t* const used_counts = Rule(options_).counts_rows() ? counts.data() : nullptr;
    return {.values = table.weights, .slots = {table.slots[0], table.slots[1]}, .counts = used_counts};
  }

  /// Checks the gradient if the options say so, and then counts the step and plans it.
  void start_step(Call& call, const Segments& segments, StoredRows grads, StepPlan<Rule>* plan) const {
    if (options_.check_finite) check_finite_on_device(call, segments, grads, &state_->gradient_limit);
    call.once(StartStep<Rule>{.state = state_.get(), .plan = plan});
  }

 private:
  /// Absent for a slot that is not kept.
  [[nodiscard]] cuda::MatrixView<float> named(std::string_view slot) const {
    return slots_[Rule::kind.slot_named({name_, "slot"}, slot)];
  }

  /// The decay is checked here and not at the step, which a graph replays without the host.
  static State checked_state(const Check& check, const Options& options) {
    const Rule rule = checked_rule<Rule>(check, options);
    if (options.check_finite) check_decay(check, options.learning_rate, options.weight_decay);
    return {.rule = rule,
            .learning_rate = options.learning_rate,
            .gradient_limit = gradient_limit<Rule, W>({.learning_rate = options.learning_rate})};
  }

  State* on_device(const Check& check) const {
    check.that(state_ != nullptr, "this optimizer was moved from");
    return state_.get();
  }

  [[nodiscard]] std::int64_t read_step_count(const Call& call) const {
    std::int64_t count = 0;
    call.transfer_bytes(&count, &on_device(call.check)->step_count, sizeof count, cudaMemcpyDeviceToHost);
    return count;
  }

  void adopt(const Call& call, const State& state) {
    for (std::size_t slot = 0; slot < state.rule.slot_count(); ++slot) {
      if (!slots_[slot].given()) slots_[slot] = cuda::Matrix<float>(rows_, Rule::kind.slot_cols(cols_));
    }
    call.transfer_bytes(state_.get(), &state, sizeof state, cudaMemcpyHostToDevice);
    options_ = state.rule.options();
  }

  const char* name_;
  Index rows_, cols_;
  Options options_;
  DevicePointer<State> state_;
  cuda::Matrix<float> slots_[max_slots];
};

}  // namespace trainkern::detail::gpu
