// A LibTorch trainer that adopts one kernel. It checks the kernel's gradients, then trains one model through the kernel
// and through a loop of LibTorch's own operations, since nn.LSTM has no recurrent dropout.

#include <torch/optim/adam.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <stdexcept>
#include <trainkern/dropout.hpp>
#include <vector>

#include "lstm_function.hpp"

namespace {

using torch::Tensor;
using Tensors = std::vector<Tensor>;
enum Input { x, h0, c0, kernel, recurrent_kernel, bias };
using Lstm = Tensors (*)(const Tensors& inputs, const tk::Dropout& dropout);

template <class T>
Tensors through_kernel(const Tensors& in, const tk::Dropout& dropout) {
  return LstmFunction<T>::apply(in[x], in[h0], in[c0], in[kernel], in[recurrent_kernel], in[bias], dropout);
}

/// With the same mask, and with one product for the inputs of all steps.
Tensors through_loop(const Tensors& in, const tk::Dropout& dropout) {
  const Tensor mask = torch::ones_like(in[h0]);
  tk::dropout(view_of<tk::MatrixView<float>>(mask), view_of<tk::MatrixView<float>>(mask), dropout);
  Tensor h = in[h0], c = in[c0];
  Tensors y;
  for (const Tensor& from_input : (torch::matmul(in[x], in[kernel]) + in[bias]).unbind()) {
    const Tensors gates = torch::addmm(from_input, h * mask, in[recurrent_kernel]).chunk(4, 1);
    c = gates[1].sigmoid() * c + gates[0].sigmoid() * gates[2].tanh();
    h = gates[3].sigmoid() * c.tanh();
    y.push_back(h);
  }
  return {torch::stack(y), h, c};
}

struct Shape {
  std::int64_t steps, batch, inputs, units;
};

Tensors random_inputs(const Shape& shape, torch::Dtype type) {
  const auto [steps, batch, inputs, units] = shape;
  const auto random = [&](torch::IntArrayRef sizes, double scale) {
    return (scale * torch::randn(sizes, type)).requires_grad_();
  };
  return {random({steps, batch, inputs}, 1),
          random({batch, units}, 0.5),
          random({batch, units}, 0.5),
          random({inputs, 4 * units}, 1 / std::sqrt(inputs)),
          random({units, 4 * units}, 1 / std::sqrt(units)),
          random({4 * units}, 0.1)};
}

/// A loss that every output has a part in.
Tensor loss_of(const Tensors& outputs) { return outputs[0].sin().sum() + outputs[1].cos().sum() + outputs[2].sum(); }

void require_close(const char* what, const Tensors& actual, const Tensors& expected, double tolerance) {
  double worst = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const auto error = ((actual[i] - expected[i]).abs().max() / expected[i].abs().max()).item<double>();
    if (!(error <= tolerance)) throw std::runtime_error(std::string(what) + ": off by " + std::to_string(error));
    worst = std::max(worst, error);
  }
  std::printf("%s: within %.1e\n", what, worst);
}

void check_against_differences() {
  const Tensors inputs = random_inputs({.steps = 5, .batch = 3, .inputs = 4, .units = 6}, torch::kDouble);
  const tk::Dropout dropout = draw_dropout(0.3);
  const auto loss = [&] { return loss_of(through_kernel<double>(inputs, dropout)); };
  const Tensors gradients = torch::autograd::grad({loss()}, inputs);

  const torch::NoGradGuard no_grad;
  constexpr double nudge = 1e-5;
  Tensors slopes;
  for (const Tensor& input : inputs) {
    slopes.push_back(torch::empty_like(input));
    for (std::int64_t i = 0; i < input.numel(); ++i) {
      double& element = input.data_ptr<double>()[i];
      const double value = element;
      element = value + nudge;
      const Tensor above = loss();
      element = value - nudge;
      slopes.back().view(-1)[i] = (above - loss()) / (2 * nudge);
      element = value;
    }
  }
  require_close("gradients in double, against central differences", gradients, slopes, 1e-7);
}

void check_against_loop() {
  const Tensors inputs = random_inputs({.steps = 20, .batch = 9, .inputs = 37, .units = 70}, torch::kFloat);
  const tk::Dropout dropout = draw_dropout(0.3);
  const auto gradients = [&](Lstm lstm) { return torch::autograd::grad({loss_of(lstm(inputs, dropout))}, inputs); };
  require_close("gradients in float, against the loop's", gradients(through_kernel<float>), gradients(through_loop),
                2e-5);
}

/// An LSTM and a linear head, which learn to repeat the input of the step before.
class Trainer {
 public:
  Trainer(Lstm lstm, const Shape& shape) : lstm_(lstm) {
    torch::manual_seed(1);
    inputs_ = random_inputs(shape, torch::kFloat);
    head_ = torch::zeros({shape.units, shape.inputs}).requires_grad_();
    for (const Input state : {h0, c0}) inputs_[state] = torch::zeros_like(inputs_[state]);
    adam_ = std::make_unique<torch::optim::Adam>(
        Tensors{inputs_[kernel], inputs_[recurrent_kernel], inputs_[bias], head_}, torch::optim::AdamOptions(0.01));
  }

  void step(const Tensor& batch, const tk::Dropout& dropout) {
    const auto start = std::chrono::steady_clock::now();
    inputs_[x] = batch;
    const Tensor predicted = torch::matmul(lstm_(inputs_, dropout)[0], head_);
    const Tensor loss = torch::mse_loss(predicted.slice(0, 1), batch.slice(0, 0, -1));
    adam_->zero_grad();
    loss.backward();
    adam_->step();
    losses.push_back(loss.detach());
    seconds_.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }

  [[nodiscard]] double median_milliseconds() const { return 1000 * torch::tensor(seconds_).median().item<double>(); }

  Tensors losses;

 private:
  Lstm lstm_;
  Tensors inputs_;
  Tensor head_;
  std::unique_ptr<torch::optim::Adam> adam_;
  std::vector<double> seconds_;
};

void train_both() {
  const Shape shape{.steps = 50, .batch = 32, .inputs = 32, .units = 128};
  Trainer with_kernel(through_kernel<float>, shape), with_loop(through_loop, shape);
  for (int update = 0; update < 100; ++update) {
    const Tensor batch = torch::randn({shape.steps, shape.batch, shape.inputs});
    const tk::Dropout dropout = draw_dropout(0.1);
    with_kernel.step(batch, dropout);
    with_loop.step(batch, dropout);
  }
  require_close("losses of 100 steps, against the loop's", with_kernel.losses, with_loop.losses, 1e-3);
  std::printf("the loss fell from %.3f to %.3f\n", with_kernel.losses.front().item<double>(),
              with_kernel.losses.back().item<double>());
  const double ours = with_kernel.median_milliseconds(), loop = with_loop.median_milliseconds();
  std::printf("a step on %d thread(s) takes %.2f ms, and %.2f ms as a loop: %.2f times faster\n", at::get_num_threads(),
              ours, loop, loop / ours);
}

}  // namespace

int main() try {
  torch::manual_seed(0);
  check_against_differences();
  check_against_loop();
  train_both();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
