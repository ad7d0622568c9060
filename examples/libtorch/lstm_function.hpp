#pragma once

// An LSTM with recurrent dropout for LibTorch's autograd. This is the file to copy into a trainer.

#include <ATen/DLConvertor.h>
#include <ATen/Parallel.h>
#include <torch/autograd.h>
#include <torch/types.h>

#include <memory>
#include <span>
#include <trainkern/dlpack.hpp>
#include <trainkern/rnn.hpp>

namespace tk = trainkern;

/// A view of the tensor's own memory. Throws tk::Error on another type or device.
template <class View>
View view_of(const torch::Tensor& tensor) {
  const auto release = [](DLManagedTensor* managed) { managed->deleter(managed); };
  const std::unique_ptr<DLManagedTensor, decltype(release)> managed(at::toDLPack(tensor), release);
  return tk::from_dlpack<View>(*managed);
}

/// Lends LibTorch's threads to the kernels, so that two pools do not compete for the cores.
struct TorchExecutor final : tk::Executor {
  [[nodiscard]] int concurrency() const override { return at::get_num_threads(); }

  void run(tk::Index tasks, tk::TaskRef task) override {
    at::parallel_for(0, tasks, 1, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) task(i);
    });
  }
};

/// Draws its key from LibTorch's generator, so torch::manual_seed repeats the masks.
inline tk::Dropout draw_dropout(double rate) {
  const auto seed = torch::randint(INT64_MAX, {1}, torch::kInt64).item<std::int64_t>();
  return {.rate = rate, .key = {static_cast<std::uint64_t>(seed), 0}};
}

/// apply(x, h0, c0, kernel, recurrent_kernel, bias, dropout) gives y, h and c. All tensors are T, on the CPU.
///
/// x is steps x batch x inputs, and a state is batch x units. The gates are in the order of nn.LSTM, whose weights are
/// the transposes of the two kernels. Each forward serves one backward, which cannot itself be differentiated.
template <class T>
class LstmFunction : public torch::autograd::Function<LstmFunction<T>> {
  using Tensor = torch::Tensor;
  using Tensors = torch::autograd::variable_list;
  using Sequence = tk::SequenceView<T>;
  using Matrix = tk::MatrixView<T>;

  /// What lasts from forward to backward. It has copies of the weights and of x.
  struct Call : torch::CustomClassHolder {
    Call(tk::Index inputs, tk::Index units) : cell(inputs, units) {}
    tk::LstmCell<T> cell;
    tk::RnnTape<T> tape;
  };

  static tk::RnnWeights<T> weights_of(const Tensor& kernel, const Tensor& recurrent_kernel, const Tensor& bias) {
    return {.kernel = view_of<Matrix>(kernel),
            .recurrent_kernel = view_of<Matrix>(recurrent_kernel),
            .bias = view_of<tk::VectorView<T>>(bias)};
  }

  /// The scratch stays with the thread, and so is warm at the next call.
  static tk::Context context() {
    static TorchExecutor executor;
    thread_local tk::Workspace workspace;
    return {.executor = &executor, .workspace = &workspace};
  }

 public:
  static Tensors forward(torch::autograd::AutogradContext* saved, Tensor x, Tensor h0, Tensor c0, Tensor kernel,
                         Tensor recurrent_kernel, Tensor bias, const tk::Dropout& dropout) {
    for (Tensor* input : {&x, &h0, &c0, &kernel, &recurrent_kernel, &bias}) *input = input->contiguous();
    const tk::Index steps = x.size(0), batch = x.size(1), units = recurrent_kernel.size(0);
    const Tensor y = x.new_empty({steps, batch, units}), h = torch::empty_like(h0), c = torch::empty_like(c0);
    const tk::DropoutMask mask(batch, units, dropout);

    const auto call = c10::make_intrusive<Call>(kernel.size(0), units);
    call->cell.set_weights(weights_of(kernel, recurrent_kernel, bias), context());
    call->cell.forward({.x = view_of<Sequence>(x),
                        .y = view_of<Sequence>(y),
                        .h0 = view_of<Matrix>(h0),
                        .c0 = view_of<Matrix>(c0),
                        .h = view_of<Matrix>(h),
                        .c = view_of<Matrix>(c),
                        .recurrent_masks = std::span(&mask, 1)},
                       call->tape, context());
    saved->saved_data["call"] = c10::IValue::make_capsule(call);
    return {y, h, c};
  }

  static Tensors backward(torch::autograd::AutogradContext* saved, Tensors d_outputs) {
    TORCH_CHECK(!torch::GradMode::is_enabled(), "LstmFunction has no second derivative");
    TORCH_CHECK(saved->saved_data.count("call") > 0, "LstmFunction has gone backward through this forward already");
    const auto call = c10::static_intrusive_pointer_cast<Call>(saved->saved_data["call"].toCapsule());
    saved->saved_data.erase("call");  // or the tape would live as long as the loss does
    const Tensor d_y = d_outputs[0].contiguous(), d_h = d_outputs[1].contiguous(), d_c = d_outputs[2].contiguous();
    const tk::Index inputs = call->cell.inputs(), units = call->cell.units();

    const Tensor d_x = d_y.new_empty({d_y.size(0), d_y.size(1), inputs});
    const Tensor d_h0 = torch::empty_like(d_h), d_c0 = torch::empty_like(d_c);
    // The cell adds to the gradients of its weights.
    const Tensor d_kernel = d_y.new_zeros({inputs, 4 * units}), d_recurrent_kernel = d_y.new_zeros({units, 4 * units});
    const Tensor d_bias = d_y.new_zeros({4 * units});
    call->cell.backward({.d_y = view_of<Sequence>(d_y),
                         .d_x = view_of<Sequence>(d_x),
                         .d_h = view_of<Matrix>(d_h),
                         .d_c = view_of<Matrix>(d_c),
                         .d_h0 = view_of<Matrix>(d_h0),
                         .d_c0 = view_of<Matrix>(d_c0),
                         .d_weights = weights_of(d_kernel, d_recurrent_kernel, d_bias)},
                        call->tape, context());
    return {d_x, d_h0, d_c0, d_kernel, d_recurrent_kernel, d_bias, Tensor()};
  }
};
