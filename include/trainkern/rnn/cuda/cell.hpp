#pragma once

#include <memory>
#include <utility>

#include "trainkern/rnn/cuda/batch_gradients.hpp"
#include "trainkern/rnn/cuda/forward.hpp"
#include "trainkern/rnn/rnn_cell.hpp"

namespace trainkern::detail::gpu {

/// A thread for each unit.
struct CombineBiases {
  CellPlan cell;
  VectorView<const float> bias, recurrent_bias;
  float* biases;

  __device__ void operator()(Index u) const {
    const Layout& layout = cell.layout;
    for (int block = 0; block < layout.block_count; ++block) biases[layout.offset_of(block) + u] = 0;
    for (int g = 0; g < layout.gate_count; ++g) {
      const Index column = layout.offset_of(g) + u;
      if (bias.given()) biases[column] += bias[column];
      if (recurrent_bias.given()) biases[layout.offset_of(cell.targets[g]) + u] += recurrent_bias[column];
    }
  }
};

inline void check_lengths(Call& call, VectorView<const int> lengths, Recording& recording) {
  const IntegersBelow<VectorView<const int>> test{
      .values = lengths, .limit = recording.steps, .exempt = recording.steps};
  call.check_each(lengths.size(), test, [](const Check& check, const Finding& bad) {
    refuse_length(check, bad.position, bad.integer, bad.limit);
  });
  if (call.stopped() == nullptr) {
    recording.stopped = nullptr;
  } else {
    call.copy_bytes(recording.stopped, call.stopped(), size_of<int>);
  }
}

}  // namespace trainkern::detail::gpu

namespace trainkern::cuda {

/// The host's RnnCell on the device: a cuda::LstmCell or a cuda::GruCell. It moves but does not copy.
///
/// T is the type of x, y and their gradients. Weights, states and sums are float. The operands of the products are
/// rounded for the tensor cores under Precision::bf16, and also by default if T is bfloat16. They are rounded to half
/// if T is half, and otherwise to bfloat16. One backend serves all options.
template <class T, class Equations>
class RnnCell {
 public:
  static constexpr int gates = Equations::gates;
  static constexpr bool has_c = Equations::has_c;

  /// Throws Error if a size is below 1, or if the options ask for zoneout, a GELU or SiLU.
  RnnCell(Index inputs, Index units, const RnnOptions& options = {})
      : shape_(detail::Trace::of(detail::Check{Equations::name}, Equations::define, inputs, units, options)->shape),
        layout_{Equations::wiring(options), inputs, units, options},
        set_(shape_) {
    const detail::Check check{Equations::name};
    check.that(shape_.zoneout_masks.empty(), "zoneout is set, but the GPU's cells have none");
    check.that(!detail::is_self_gated(options.activation) && !detail::is_self_gated(options.recurrent_activation),
               "the GPU's cells have no gelu_tanh or silu: choose another activation");
  }

  [[nodiscard]] Index inputs() const { return layout_.inputs; }
  [[nodiscard]] Index units() const { return layout_.units; }
  [[nodiscard]] const RnnOptions& options() const { return layout_.options; }

  /// Takes a copy of the weights, in the context's precision. Call it again after they change; in a graph, at every
  /// step. The passes throw Error under another precision.
  void set_weights(const RnnWeights<const float>& weights, const Context& context = {}) {
    using namespace detail::gpu;
    Call call(detail::FunctionName(Equations::name, "set_weights"), context);
    const trainkern::RnnWeights<const float> from = unwrap(weights);
    const detail::WeightList<const float> listed(shape_, from);
    check_weights(call.check, shape_, listed);
    std::shared_ptr<const char> token = snapshot_.token ? snapshot_.token : std::make_shared<const char>();
    const Format format = format_for<Element<T>>(call);
    CellWeights own;
    call.allocate(memory_, [&](detail::Arena& arena) {
      own.kernel = OperandMatrix::take(arena, format, layout_.inputs, from.kernel.cols());
      own.recurrent_kernel = OperandMatrix::take(arena, format, layout_.units, from.kernel.cols());
      own.biases = arena.take<float>(layout_.input_offset());
    });
    fill_operand(call, from.kernel, own.kernel);
    fill_operand(call, from.recurrent_kernel, own.recurrent_kernel);
    call.for_indices(
        layout_.units,
        CombineBiases{
            .cell = CellPlan(layout_), .bias = from.bias, .recurrent_bias = from.recurrent_bias, .biases = own.biases});
    weights_ = own;
    set_.assign(listed);
    snapshot_.token = std::move(token);
    ++snapshot_.version;
  }

  /// A length out of range stops the call, and the backward on its tape.
  void forward(const RnnForward<T>& arguments, RnnTape<T>& tape, const Context& context = {}) const {
    run(arguments, arguments.training ? &tape : nullptr, context);
  }

  /// Evaluation, which needs no tape. It takes as much of the workspace as a tape would hold.
  void forward(const RnnForward<T>& arguments, const Context& context = {}) const { run(arguments, nullptr, context); }

  void backward(const RnnBackward<T>& arguments, RnnTape<T>& tape, const Context& context = {}) const {
    using namespace detail::gpu;
    Call call(detail::FunctionName(Equations::name, "backward"), context);
    BackwardPass<Element<T>> pass{
        .cell = CellPlan(layout_), .arguments = unwrap(arguments), .recording = tape.recording_};
    const Recording& recording = pass.recording;
    check_weights_are_ready(call);
    snapshot_.check_tape(call.check, tape.weights_);
    call.check.that(arguments.d_named_weights.empty(), "d_named_weights is given, but the GPU's cells take d_weights");
    check_weight_gradients(call.check, shape_, set_, pass.arguments);
    check_backward(call.check, shape_, recording, pass.arguments);
    const Blas blas(call);
    BatchGradients<Element<T>> gradients(call, blas, pass);
    call.allocate([&](detail::Arena& arena) {
      pass.allocate(arena, weights_.format());
      gradients.allocate(arena);
    });

    tape.weights_.token = nullptr;
    if (recording.batch == 0) return;
    call.stop_on(recording.stopped);
    run_time_loop_backward<Equations>(call, blas, pass, weights_);
    gradients.run(weights_);
  }

 private:
  void check_weights_are_ready(detail::gpu::Call& call) const {
    using namespace detail::gpu;
    snapshot_.check_current(call.check);
    call.check.that(format_for<Element<T>>(call) == weights_.format(),
                    "the weights were set under another precision than the context's: give set_weights the same");
  }

  /// `tape` is null in evaluation.
  void run(RnnForward<T> arguments, RnnTape<T>* tape, const Context& context) const {
    using namespace detail::gpu;
    Call call(detail::FunctionName(Equations::name, "forward"), context);
    if (tape == nullptr) arguments.input_masks = arguments.recurrent_masks = {};
    ForwardPass<Element<T>> pass{
        .cell = CellPlan(layout_), .arguments = unwrap(arguments), .recording = {}, .biases = weights_.biases};
    const Index steps = arguments.x.steps(), batch = arguments.x.batch();
    check_weights_are_ready(call);
    check_forward_shapes(call.check, shape_, pass.arguments);
    check_masks(call.check, shape_, arguments);

    const Blas blas(call);
    if (arguments.lengths.given()) call.prepare_checks();  // it may allocate, and the tape is about to change
    Recorder recorder(layout_, weights_.format(), steps, batch, arguments.input_masks, arguments.recurrent_masks);
    const auto record = [&](detail::Arena& arena) { pass.recording = recorder.allocate(arena); };
    call.allocate([&](detail::Arena& arena) {
      pass.carried.allocate(arena, batch, layout_.units);
      pass.products = take_matrix<float>(arena, batch, layout_.offset_of(gates));
      if (tape == nullptr) record(arena);
    });
    if (tape != nullptr) {
      call.allocate(tape->memory_, record);
      tape->weights_ = {};
    }

    recorder.copy_masks(call);
    check_lengths(call, pass.arguments.lengths, pass.recording);
    run_forward<Equations>(call, blas, pass, weights_);
    if (tape == nullptr) return;
    tape->recording_ = pass.recording;
    tape->weights_ = snapshot_;
  }

  detail::CellShape shape_;
  detail::Layout layout_;
  detail::WeightsSet set_;
  detail::gpu::GrowingMemory memory_;
  detail::gpu::CellWeights weights_;
  detail::OwnSnapshot snapshot_;  // without a token until weights are set
};

}  // namespace trainkern::cuda
