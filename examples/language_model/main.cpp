// Trains a byte-level language model. Read model.hpp for the network, and this file for the loop around it.

#include <cstddef>
#include <cstdio>
#include <string>

#include "common/progress.hpp"
#include "common/run.hpp"
#include "common/threads.hpp"
#include "corpus.hpp"
#include "model.hpp"
#include "sample.hpp"

namespace language_model {
namespace {

constexpr double peak_learning_rate = 0.01, largest_gradient_norm = 1;

void train_epoch(Model& model, tk::Adam& adam, const Streams& text, const example::RunOptions& run, int epoch,
                 example::Progress& progress, const tk::Context& context) {
  model.reset_state();
  Batch batch;
  for (std::size_t i = 0; i < text.batches(); ++i) {
    text.fill(i, batch);
    Matrix& logits = model.forward(batch.inputs, stream_count, true, context);
    const double loss = example::softmax_cross_entropy(logits, batch.targets);  // logits are now their gradient

    tk::zero_grads(model);
    model.backward(batch.inputs, logits, context);
    tk::clip_grad_norm(model, largest_gradient_norm);

    adam.set_learning_rate(run.learning_rate(peak_learning_rate, epoch, i, text.batches()));
    adam.step(context);
    progress.advance(logits.rows(), loss);
  }
}

/// In nats a character, without dropout.
double evaluate(Model& model, const Streams& text, const tk::Context& context) {
  model.reset_state();
  Batch batch;
  double sum = 0;
  for (std::size_t i = 0; i < text.batches(); ++i) {
    text.fill(i, batch);
    Matrix& logits = model.forward(batch.inputs, stream_count, false, context);
    sum += static_cast<double>(logits.rows()) * example::softmax_cross_entropy(logits, batch.targets);
  }
  return sum / static_cast<double>(text.positions());
}

void train(int argc, char** argv) {
  std::string path;
  example::RunOptions run{.epochs = 2};
  CLI::App flags("Trains a byte-level LSTM language model, and prints some of its writing.");
  example::add_file(flags, "--text", path, "what to learn from (default: trainkern's own source and docs)");
  run.add_to(flags);
  example::Checkpoints checkpoints(flags);
  if (!example::parse(flags, argc, argv)) return;

  // A context says where kernels run: on which threads, and with what scratch memory.
  const auto executor = example::make_executor(run.threads);
  tk::Workspace workspace;
  const tk::Context context{.executor = executor.get(), .workspace = &workspace};

  const std::string name = path.empty() ? "trainkern's source and docs" : path;
  const std::string text = path.empty() ? project_text(EXAMPLES_FOLDER) : example::read_file(path);
  const Corpus corpus(name, text);
  example::Fingerprint fingerprint;
  for (const char byte : text) fingerprint.add(static_cast<unsigned char>(byte));
  checkpoints.prepare(run, path, {{"data", fingerprint.text()}});

  Model model(std::ssize(corpus.alphabet()), tk::SeedGenerator(run.seed));
  tk::Adam adam(model);
  checkpoints.resume(model, adam);
  std::printf("learning from %s: %zu bytes, %zu distinct\n", name.c_str(), text.size(), corpus.alphabet().size());

  example::Progress progress("chars", corpus.training().positions(), run.epochs);
  for (int epoch = checkpoints.first_epoch(); epoch < checkpoints.end_epoch(run); ++epoch) {
    progress.start_epoch(epoch);
    train_epoch(model, adam, corpus.training(), run, epoch, progress, context);
    checkpoints.save(run, epoch, model, adam);
  }

  std::printf("\n--- sample ---\n%s\n--------------\n\n",
              printable(sample_text(model, corpus, 400, run.seed, context)).c_str());
  std::printf("validation loss: %.3f nats/char\n", evaluate(model, corpus.validation(), context));
}

}  // namespace
}  // namespace language_model

int main(int argc, char** argv) {
  return example::report_errors("language_model", [&] { language_model::train(argc, argv); });
}
