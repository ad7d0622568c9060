// Learns which impressions get a click, in one pass over a log of any length. Read model.hpp for the network, and
// train() for the loop around it.

#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <optional>
#include <span>
#include <stdexcept>
#include <utility>

#include "common/run.hpp"
#include "log.hpp"
#include "metrics.hpp"
#include "model.hpp"
#include "options.hpp"

namespace click_model {
namespace {

/// All that a checkpoint holds.
struct Run : tk::Module {
  tk::Tracked<Model> model;
  tk::Tracked<Metrics> metrics{*this, "metrics", std::in_place};  // of this log so far
  tk::Saved<std::uint64_t> fingerprint{*this, "fingerprint"};
  tk::Adam bottom_adam{*model->bottom}, top_adam{*model->top};
  tk::RowwiseAdagrad adagrad{*model->table, {.learning_rate = 0.02}};

  explicit Run(const Options& options)
      : model(*this, "model", tk::SeedGenerator(options.seed),
              TableOptions{.seed = tk::SeedGenerator(options.seed).fork("table").state().seed,
                           .max_rows = options.max_rows,
                           .padding_key = padding_key,
                           .admit_after = options.admit_after,
                           .evict_when_full = true}) {
    if (!options.resume_path.empty()) tk::load(options.resume_path, *this, {&bottom_adam, &top_adam, &adagrad});
    if (options.is_new_log || options.scores) metrics->clear();
  }

  [[nodiscard]] Position position() const { return {.lines = metrics->lines(), .fingerprint = *fingerprint}; }
  /// On this log and all earlier ones.
  [[nodiscard]] std::int64_t steps_done() const { return top_adam.step_count(model->top->layer(0).kernel()); }
  [[nodiscard]] std::span<const float> logits() const {
    return {model->logits.data(), static_cast<std::size_t>(model->logits.size())};
  }

  void save(const Options& options, const Log& log) {
    if (options.save_path.empty()) return;
    fingerprint = log.position().fingerprint;
    tk::save(options.save_path, *this, {&bottom_adam, &top_adam, &adagrad},
             {.metadata = options.metadata(), .incremental = true});
  }
};

/// Prints the metrics and the speed since its last line.
class Report {
 public:
  Metrics metrics;

  void print(const Run& run) {
    const std::chrono::duration<double> elapsed = Clock::now() - start_;
    std::printf("%lld lines: %s, %lld rows, %.0f lines/s\n", static_cast<long long>(run.metrics->lines()),
                metrics.text().c_str(), static_cast<long long>(run.model->table->table().size()),
                static_cast<double>(metrics.lines()) / elapsed.count());
    std::fflush(stdout);
    metrics.clear();
    start_ = Clock::now();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

void train(Run& run, Log& log, const Options& options) {
  example::LossCsv losses(options.loss_csv_path, run.steps_done(), options.save_path);
  Report report;
  for (std::int64_t step = 1; const std::optional<Batch> batch = log.next(); ++step) {
    // The model has not seen this batch yet, so its logits are a test.
    run.model->forward(*batch);
    run.metrics->add(run.logits(), batch->labels);
    report.metrics.add(run.logits(), batch->labels);

    tk::clear_grads(run);
    const double loss = run.model->backward(*batch);
    run.bottom_adam.step();
    run.top_adam.step();
    run.adagrad.step();

    losses.add(/*epoch=*/0, std::ssize(batch->labels), loss);
    if (step % options.report_every == 0) report.print(run);
    if (step == options.stop_after) break;
    if (step % options.save_every == 0) run.save(options, log);
  }
  run.save(options, log);
}

void score(Run& run, Log& log) {
  run.set_training(false);
  while (const std::optional<Batch> batch = log.next()) {
    run.model->forward(*batch);
    run.metrics->add(run.logits(), batch->labels);
    for (const double logit : run.logits()) std::printf("%.7g\n", 1 / (1 + std::exp(-logit)));
  }
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) throw std::runtime_error("cannot write the scores");
}

void run_program(int argc, char** argv) {
  Options options;
  if (!options.parse(argc, argv)) return;
  Log log(options.log_path, options.generated_lines, options.batch_size, /*reads_ahead=*/options.threads > 1);
  if (!options.scores && !log.has_labels()) throw std::runtime_error(log.name() + " has no labels to train on");

  Run run(options);
  if (run.position().lines > 0 && !log.skip_to(run.position()))
    throw std::runtime_error(options.resume_path + " was not saved by a run on this data; for another, add --new-log");
  tk::ThreadPool pool(options.threads);
  tk::Workspace workspace;
  run.set_context({.executor = &pool, .workspace = &workspace, .precision = example::precision_for(options.bf16)});

  if (options.scores) {
    score(run, log);
  } else {
    train(run, log, options);
  }
  if (!log.has_labels()) return;
  std::fprintf(options.scores ? stderr : stdout, "all %lld lines: %s\n", static_cast<long long>(run.metrics->lines()),
               run.metrics->text().c_str());
}

}  // namespace
}  // namespace click_model

int main(int argc, char** argv) {
  return example::report_errors("click_model", [&] { click_model::run_program(argc, argv); });
}
