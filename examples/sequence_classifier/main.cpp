// A bidirectional GRU learns from padded batches in which order two marks stand in a noisy sequence.

#include <cstdint>
#include <cstdio>
#include <limits>
#include <trainkern/trainkern.hpp>
#include <utility>
#include <vector>

#include "common/flags.hpp"
#include "common/random.hpp"

namespace {

namespace tk = trainkern;
using Matrix = tk::Matrix<float>;

constexpr tk::Index batch = 32, features = 4, units = 16, classes = 4;
constexpr int shortest = 4, longest = 20;

/// Each half of a sequence holds one mark, in feature 0 or 1. The class is the pair of them, in order.
struct Batch {
  // Nothing in the padding reaches a result, not even NaN.
  Matrix x = Matrix::Constant(batch * longest, features, std::numeric_limits<float>::quiet_NaN());
  std::vector<int> lengths;
  std::vector<std::int32_t> labels;

  explicit Batch(example::Random& random) {
    for (tk::Index sample = 0; sample < batch; ++sample) {
      const int length = shortest + random.below(longest - shortest + 1), half = length / 2;
      const std::int32_t label = random.below(std::int32_t{classes});
      auto sequence = x.middleRows(sample * longest, length);
      for (float& value : sequence.reshaped()) value = random.within(0.3);
      sequence(random.below(half), label / 2) += 1;
      sequence(half + random.below(length - half), label % 2) += 1;
      lengths.push_back(length);
      labels.push_back(label);
    }
  }
};

struct Classifier : tk::Module {
  tk::Tracked<tk::Bidirectional<tk::Gru<float>>> gru;
  tk::Tracked<tk::Linear<float>> head;
  Matrix summary{batch, 2 * units}, d_summary{batch, 2 * units}, logits{batch, classes};

  explicit Classifier(tk::SeedGenerator seeds)
      : gru(*this, "gru", features, units, seeds.fork("gru"), tk::RecurrentOptions{.recurrent_dropout = 0.1}),
        head(*this, "head", 2 * units, classes, std::move(seeds)) {}

  void forward(const Batch& data, bool training) {
    // `last` is what each direction has made of the whole sequence. No y is asked for, so none is written.
    gru->forward({.x = tk::batch_major(data.x, batch), .last = summary, .lengths = data.lengths, .training = training});
    head->forward(summary, logits);
  }

  double backward(const Batch& data) {
    const double loss = tk::softmax_cross_entropy(logits, data.labels, logits);  // they become their gradient
    head->backward(summary, logits, d_summary);
    gru->backward({.d_last = d_summary});
    return loss;
  }
};

double accuracy(Classifier& model, example::Random& random) {
  constexpr int batches = 20;
  int right = 0;
  for (int i = 0; i < batches; ++i) {
    const Batch data(random);
    model.forward(data, false);
    tk::Index sample = 0, guess = 0;
    for (const std::int32_t label : data.labels) {
      model.logits.row(sample++).maxCoeff(&guess);
      if (guess == label) ++right;
    }
  }
  return right / double{batches * batch};
}

void run(int argc, char** argv) {
  int updates = 300;
  std::uint64_t seed = 0;
  int threads = tk::usable_cores();
  example::Flags flags("Trains a bidirectional GRU on padded batches of generated sequences.");
  flags.add_number("--updates", updates, "batches to train on", 1);
  flags.add_number("--seed", seed, "of the weights, the data and the masks", 0);
  flags.add_number("--threads", threads, "threads to use (default: all cores)", 1, 1024);
  if (!flags.parse(argc, argv)) return;

  example::Random random(seed);
  Classifier model{tk::SeedGenerator(seed)};
  tk::ThreadPool pool(threads);
  model.set_context({.executor = &pool});
  tk::Adam adam(model, {.learning_rate = 0.01});
  for (int update = 1; update <= updates; ++update) {
    const Batch data(random);
    tk::clear_grads(model);
    model.forward(data, true);
    const double loss = model.backward(data);
    tk::clip_grad_norm(model, 1.0);
    adam.step();
    if (update % 50 == 0) std::printf("update %d: loss %.3f\n", update, loss);
  }
  std::printf("test accuracy: %.3f\n", accuracy(model, random));
}

}  // namespace

int main(int argc, char** argv) {
  return example::report_errors("sequence_classifier", [&] { run(argc, argv); });
}
