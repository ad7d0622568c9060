// Checks the gradients of the cell in peephole.hpp, then teaches it to recall a sequence's first symbol.

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <stdexcept>
#include <trainkern/trainkern.hpp>
#include <utility>
#include <vector>

#include "common/flags.hpp"
#include "common/random.hpp"
#include "peephole.hpp"

namespace custom_cell {
namespace {

namespace tk = trainkern;
using Matrix = tk::Matrix<float>;

constexpr tk::Index batch = 32, steps = 8, symbols = 4, copies = 4, units = 16;

/// Each symbol lights several inputs, so that dropout seldom hides it.
struct Task {
  Matrix x = Matrix::Zero(steps * batch, symbols* copies);
  std::vector<std::int32_t> first;

  explicit Task(example::Random& random) {
    for (tk::Index row = 0; row < x.rows(); ++row) {
      const tk::Index symbol = random.below(symbols);
      x.row(row).segment(symbol * copies, copies).setOnes();
      if (row < batch) first.push_back(static_cast<std::int32_t>(symbol));
    }
  }
};

struct Model : tk::Module {
  tk::Tracked<tk::Recurrent<float>> cell;
  tk::Tracked<tk::Linear<float>> head;

  explicit Model(tk::SeedGenerator seeds)
      : cell(*this, "cell", peephole, symbols * copies, units, seeds.fork("cell"),
             tk::RecurrentOptions{.dropout = 0.1, .recurrent_dropout = 0.1}),
        head(*this, "head", units, symbols, std::move(seeds)) {}

  /// When training, also sets the gradients.
  double loss(const Task& task, bool training) {
    Matrix h(batch, units), logits(batch, symbols), d_h(batch, units);
    cell->forward({.x = tk::time_major(task.x, batch), .last = h, .training = training});
    head->forward(h, logits);
    const double mean = tk::softmax_cross_entropy(logits, task.first, logits);  // they become their gradient
    if (training) {
      tk::clear_grads(*this);
      head->backward(h, logits, d_h);
      cell->backward({.d_last = d_h});
    }
    return mean;
  }
};

void run(int argc, char** argv) {
  int updates = 200;
  std::uint64_t seed = 0;
  example::Flags flags("Trains an LSTM with peepholes, which is written as its equations.");
  flags.add_number("--updates", updates, "batches to train on", 1);
  flags.add_number("--seed", seed, "of the weights, the data and the masks", 0);
  if (!flags.parse(argc, argv)) return;

  example::Random random(seed);
  Model model{tk::SeedGenerator(seed)};
  const Task task(random);
  const tk::GradientCheck check = tk::check_gradients(model, [&] { return model.loss(task, true); });
  if (!check) throw std::runtime_error(check.description());
  std::printf("%s\n", check.description().c_str());

  tk::Adam adam(model, {.learning_rate = 0.02});
  for (int update = 1; update <= updates; ++update) {
    const double loss = model.loss(Task(random), true);
    tk::clip_grad_norm(model, 1.0);
    adam.step();
    if (update % 50 == 0) std::printf("update %d: loss %.3f\n", update, loss);
  }
  std::printf("test loss: %.3f nats, where guessing gives %.3f\n", model.loss(Task(random), false),
              std::log(double{symbols}));
}

}  // namespace
}  // namespace custom_cell

int main(int argc, char** argv) {
  return example::report_errors("custom_cell", [&] { custom_cell::run(argc, argv); });
}
