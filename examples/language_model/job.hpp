#pragma once

// What comes before and after the training, on the CPU or on a GPU: the flags, the text, a new model, and the report.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdio>
#include <memory>
#include <string>

#include "common/progress.hpp"
#include "common/run.hpp"
#include "corpus.hpp"
#include "model.hpp"
#include "sample.hpp"

namespace language_model {

constexpr double peak_learning_rate = 0.01, largest_gradient_norm = 1;

/// In nats a token.
inline double evaluate(Model& model, const Streams& text) {
  model.reset_state();
  Batch batch;
  double sum = 0;
  for (std::size_t i = 0; i < text.batches(); ++i) {
    text.fill(i, batch);
    sum += static_cast<double>(batch.targets.size()) * model.loss(batch);
  }
  return sum / static_cast<double>(text.positions());
}

class Job {
  example::Flags flags_;
  std::string path_;

 public:
  bool words = false, bf16 = false;
  CellChoice cell;
  example::RunOptions run{.epochs = 2};
  example::Checkpoints checkpoints{with_own_flags()};

  explicit Job(const std::string& description) : flags_(description) {
    checkpoints.keep("--words", words);
    checkpoints.keep("--cell", cell.name);
    checkpoints.keep("--shared-by-batch", cell.shared_by_batch);
    checkpoints.keep("--bf16", bf16);
  }

  /// False after --help.
  bool parse(int argc, char** argv) { return flags_.parse(argc, argv); }

  /// A resumed run takes its choices from the checkpoint here.
  Corpus read_corpus() {
    const std::string text = path_.empty() ? project_text(EXAMPLES_FOLDER) : example::read_file(path_);
    example::Fingerprint fingerprint;
    for (const char byte : text) fingerprint.add(static_cast<unsigned char>(byte));
    checkpoints.prepare(run, path_, {{"data", fingerprint.text()}});
    return {text_name(), text, words ? Unit::word : Unit::byte};
  }

  [[nodiscard]] std::unique_ptr<Model> make_model(const Corpus& corpus) const {
    const auto vocabulary = static_cast<tk::Index>(corpus.vocabulary_size());
    if (words) return std::make_unique<WordModel>(vocabulary, cell, tk::SeedGenerator(run.seed));
    return std::make_unique<ByteModel>(vocabulary, cell, tk::SeedGenerator(run.seed));
  }

  [[nodiscard]] example::Progress announce(const Corpus& corpus) const {
    std::printf("learning from %s: %zu %s, %zu distinct\n", text_name().c_str(), corpus.tokens().size(), corpus.units(),
                corpus.vocabulary_size());
    return {words ? "words" : "chars", corpus.training().positions(), run.epochs,
            checkpoints.open_loss_csv(corpus.training().batches())};
  }

  void report(Model& model, const Corpus& corpus) const {
    model.set_training(false);
    std::printf("\n--- sample ---\n%s\n--------------\n\n",
                printable(sample_text(model, corpus, 400, run.seed)).c_str());
    const double loss = evaluate(model, corpus.validation());
    if (words) {
      std::printf("validation perplexity: %.1f\n", std::exp(loss));
    } else {
      std::printf("validation loss: %.3f nats/char\n", loss);
    }
  }

 private:
  /// They come before those of the checkpoints in the help.
  example::Flags& with_own_flags() {
    flags_.add_file("--text", path_, "what to learn from (default: trainkern's own source and docs)");
    flags_.add_switch("--words", words, "predict words, of the 10,000 commonest, in place of bytes");
    add_cell_flag();
    flags_.add_switch("--shared-by-batch", cell.shared_by_batch, "the cells drop the same units in all of a batch");
    flags_.add_switch("--bf16", bf16, "let all products round to bfloat16, where that is faster");
    run.add_to(flags_);
    return flags_;
  }

  void add_cell_flag() {
    std::string all;
    for (const std::string_view name : cell_names) all.append(all.empty() ? "" : ", ").append(name);
    const auto is_known = [all](const std::string& value) {
      const bool known = std::find(cell_names.begin(), cell_names.end(), value) != cell_names.end();
      return known ? std::string() : "is '" + value + "', but must be one of " + all;
    };
    flags_.add_text("--cell", cell.name, "one of " + all + " (default lstm)", {.shown_as = "NAME", .check = is_known});
  }

  [[nodiscard]] std::string text_name() const { return path_.empty() ? "trainkern's source and docs" : path_; }
};

}  // namespace language_model
