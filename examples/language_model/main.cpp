// Trains a language model on bytes or on words. Read model.hpp for the network, and this file for the loop around it.

#include <cstddef>
#include <memory>

#include "job.hpp"

namespace language_model {
namespace {

void train_epoch(Model& model, tk::Adam& adam, const Streams& text, const example::RunOptions& run, int epoch,
                 example::Progress& progress) {
  model.reset_state();
  Batch batch;
  for (std::size_t i = 0; i < text.batches(); ++i) {
    text.fill(i, batch);
    tk::clear_grads(model);
    const double loss = model.loss(batch);
    tk::clip_grad_norm(model, largest_gradient_norm);

    adam.set_learning_rate(run.learning_rate(peak_learning_rate, epoch, i, text.batches()));
    adam.step();
    progress.advance(std::ssize(batch.targets), loss);
  }
}

void train(int argc, char** argv) {
  Job job("Trains a recurrent language model, and prints some of its writing.");
  if (!job.parse(argc, argv)) return;

  const Corpus corpus = job.read_corpus();
  const std::unique_ptr<Model> model = job.make_model(corpus);
  // A context says where the model's kernels run: on which threads, with what scratch memory, and how exactly.
  tk::ThreadPool pool(job.run.threads);
  tk::Workspace workspace;
  model->set_context({.executor = &pool, .workspace = &workspace, .precision = example::precision_for(job.bf16)});
  tk::Adam adam(*model);
  job.checkpoints.resume(*model, adam, renamed_since_1_0());

  example::Progress progress = job.announce(corpus);
  for (int epoch = job.checkpoints.first_epoch(); epoch < job.checkpoints.end_epoch(job.run); ++epoch) {
    progress.start_epoch(epoch);
    train_epoch(*model, adam, corpus.training(), job.run, epoch, progress);
    job.checkpoints.save(job.run, epoch, *model, adam);
  }
  job.report(*model, corpus);
}

}  // namespace
}  // namespace language_model

int main(int argc, char** argv) {
  return example::report_errors("language_model", [&] { language_model::train(argc, argv); });
}
