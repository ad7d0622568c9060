// Trains a language model on bytes or on words. Read model.hpp for the network, and this file for the loop around it.

#include <cmath>
#include <cstddef>
#include <cstdio>
#include <memory>
#include <string>
#include <utility>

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
    tk::zero_grads(model);
    const double loss = model.loss(batch, context);
    tk::clip_grad_norm(model, largest_gradient_norm);

    adam.set_learning_rate(run.learning_rate(peak_learning_rate, epoch, i, text.batches()));
    adam.step(context);
    progress.advance(std::ssize(batch.targets), loss);
  }
}

/// In nats a token.
double evaluate(Model& model, const Streams& text, const tk::Context& context) {
  model.reset_state();
  Batch batch;
  double sum = 0;
  for (std::size_t i = 0; i < text.batches(); ++i) {
    text.fill(i, batch);
    sum += static_cast<double>(batch.targets.size()) * model.loss(batch, context);
  }
  return sum / static_cast<double>(text.positions());
}

std::unique_ptr<Model> make_model(bool words, const LstmChoices& choices, const Corpus& corpus,
                                  tk::SeedGenerator seeds) {
  const auto vocabulary = static_cast<tk::Index>(corpus.vocabulary_size());
  if (words) return std::make_unique<WordModel>(vocabulary, choices, seeds);
  return std::make_unique<ByteModel>(vocabulary, choices, std::move(seeds));
}

void train(int argc, char** argv) {
  std::string path;
  bool words = false;
  LstmChoices choices;
  example::RunOptions run{.epochs = 2};
  CLI::App flags("Trains an LSTM language model, and prints some of its writing.");
  example::add_file(flags, "--text", path, "what to learn from (default: trainkern's own source and docs)");
  flags.add_flag("--words", words, "predict words, of the 10,000 commonest, in place of bytes");
  flags.add_flag("--shared-by-batch", choices.shared_by_batch, "the LSTMs drop the same units in all of a batch");
  flags.add_flag("--bf16", choices.bf16, "run the LSTMs in bfloat16");
  run.add_to(flags);
  example::Checkpoints checkpoints(flags);
  checkpoints.keep("--words", words);
  checkpoints.keep("--shared-by-batch", choices.shared_by_batch);
  checkpoints.keep("--bf16", choices.bf16);
  if (!example::parse(flags, argc, argv)) return;

  // A context says where kernels run: on which threads, and with what scratch memory.
  const auto executor = example::make_executor(run.threads);
  tk::Workspace workspace;
  const tk::Context context{.executor = executor.get(), .workspace = &workspace};

  const std::string name = path.empty() ? "trainkern's source and docs" : path;
  const std::string text = path.empty() ? project_text(EXAMPLES_FOLDER) : example::read_file(path);
  example::Fingerprint fingerprint;
  for (const char byte : text) fingerprint.add(static_cast<unsigned char>(byte));
  checkpoints.prepare(run, path, {{"data", fingerprint.text()}});
  const Corpus corpus(name, text, words ? Unit::word : Unit::byte);

  const std::unique_ptr<Model> model = make_model(words, choices, corpus, tk::SeedGenerator(run.seed));
  tk::Adam adam(*model);
  checkpoints.resume(*model, adam, renamed_since_1_0());
  std::printf("learning from %s: %zu %s, %zu distinct\n", name.c_str(), corpus.tokens().size(), corpus.units(),
              corpus.vocabulary_size());

  example::Progress progress(words ? "words" : "chars", corpus.training().positions(), run.epochs);
  for (int epoch = checkpoints.first_epoch(); epoch < checkpoints.end_epoch(run); ++epoch) {
    progress.start_epoch(epoch);
    train_epoch(*model, adam, corpus.training(), run, epoch, progress, context);
    checkpoints.save(run, epoch, *model, adam);
  }

  model->set_training(false);
  std::printf("\n--- sample ---\n%s\n--------------\n\n",
              printable(sample_text(*model, corpus, 400, run.seed, context)).c_str());
  const double loss = evaluate(*model, corpus.validation(), context);
  if (words) {
    std::printf("validation perplexity: %.1f\n", std::exp(loss));
  } else {
    std::printf("validation loss: %.3f nats/char\n", loss);
  }
}

}  // namespace
}  // namespace language_model

int main(int argc, char** argv) {
  return example::report_errors("language_model", [&] { language_model::train(argc, argv); });
}
