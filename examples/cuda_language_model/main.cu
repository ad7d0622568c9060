// Trains the model of ../language_model on a GPU, with its step in a CUDA graph. Either resumes the other's checkpoint.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <vector>

#include "graph.hpp"
#include "language_model/job.hpp"
#include "model.hpp"

namespace cuda_language_model {
namespace {

/// All the batches of an epoch lie on the device, one after the other.
class Trainer {
 public:
  Trainer(Twins& twins, const language_model::Job& job, const language_model::Streams& text, const Context& context)
      : twins_(twins),
        run_(job.run),
        context_(context),
        model_(twins, job.cell.shared_by_batch, context),
        batches_(static_cast<tk::Index>(text.batches())),
        all_tokens_(2, static_cast<tk::Index>(text.positions())),
        losses_(batches_) {
    language_model::Batch one;
    for (tk::Index i = 0; i < batches_; ++i) {
      text.fill(static_cast<std::size_t>(i), one);
      tk::cuda::upload(one.inputs, tokens_of(i).row(0), context);
      tk::cuda::upload(one.targets, tokens_of(i).row(1), context);
    }
  }

  void train_epoch(int epoch, example::Progress& progress) {
    constexpr tk::Index steps_between_reports = 32;  // each waits for the device
    model_.reset_state(context_);
    for (tk::Index first = 0; first < batches_; first += steps_between_reports) {
      const tk::Index count = std::min(steps_between_reports, batches_ - first);
      for (tk::Index i = first; i < first + count; ++i) train_on(epoch, i);
      std::vector<double> losses(static_cast<std::size_t>(count));
      tk::cuda::download(tk::cuda::VectorView<double>(losses_.data() + first, count), losses, context_);
      for (tk::Index i = 0; i < count; ++i) progress.advance(tokens_of(first + i).cols(), losses.begin()[i]);
    }
    twins_.download(steps_);
  }

 private:
  /// The inputs, and below them the targets.
  [[nodiscard]] tk::cuda::MatrixView<Token> tokens_of(tk::Index i) const {
    const tk::Index first = i * most_rows;
    return {all_tokens_.data() + first, 2, std::min(most_rows, all_tokens_.cols() - first), all_tokens_.cols()};
  }

  /// A graph reads and writes fixed addresses, so the batch is copied in, and the loss out.
  void train_on(int epoch, tk::Index i) {
    twins_.set_learning_rate(run_.learning_rate(language_model::peak_learning_rate, epoch, static_cast<std::size_t>(i),
                                                static_cast<std::size_t>(batches_)));
    if (tokens_of(i).cols() == most_rows) {
      tk::cuda::copy(tokens_of(i), batch_tokens_, context_);
      full_step_.run(context_.stream, [&] { step(batch_tokens_); });
    } else {
      step(tokens_of(i));
    }
    tk::cuda::copy(loss_, tk::cuda::VectorView<double>(losses_.data() + i, 1), context_);
    ++steps_;
  }

  void step(tk::cuda::MatrixView<Token> tokens) {
    twins_.zero_grads();
    model_.loss(tokens.row(0), tokens.row(1), loss_, context_);
    twins_.clip_and_step(language_model::largest_gradient_norm);
  }

  Twins& twins_;
  example::RunOptions run_;
  Context context_;
  Model model_;
  tk::Index batches_;
  tk::cuda::Matrix<Token> all_tokens_, batch_tokens_{2, most_rows};
  tk::cuda::Vector<double> losses_, loss_{1};
  RepeatedWork full_step_;
  std::uint64_t steps_ = 0;
};

void train(int argc, char** argv) {
  language_model::Job job("Trains an LSTM language model on a GPU. The CPU then prints some of its writing.");
  if (!job.parse(argc, argv)) return;
  const language_model::Corpus corpus = job.read_corpus();
  if (job.words || job.bf16 || job.cell.name != "lstm")
    throw std::runtime_error("a run with --words, --bf16 or --cell needs the CPU's language_model");

  const Owner<cudaStream_t> stream = make_stream();
  tk::cuda::Workspace workspace;
  const Context context{.stream = stream.get(), .workspace = &workspace};

  const std::unique_ptr<language_model::Model> on_host = job.make_model(corpus);
  tk::Adam adam(*on_host);
  job.checkpoints.resume(*on_host, adam, language_model::renamed_since_1_0());
  Twins twins(*on_host, adam, context);
  Trainer trainer(twins, job, corpus.training(), context);

  example::Progress progress = job.announce(corpus);
  for (int epoch = job.checkpoints.first_epoch(); epoch < job.checkpoints.end_epoch(job.run); ++epoch) {
    progress.start_epoch(epoch);
    trainer.train_epoch(epoch, progress);
    job.checkpoints.save(job.run, epoch, *on_host, adam);
  }
  tk::ThreadPool pool(job.run.threads);
  on_host->set_context({.executor = &pool});
  job.report(*on_host, corpus);
}

}  // namespace
}  // namespace cuda_language_model

int main(int argc, char** argv) {
  return example::report_errors("cuda_language_model", [&] { cuda_language_model::train(argc, argv); });
}
