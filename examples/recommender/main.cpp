// Learns to predict ratings, with a row of a hash table for each user and each item.

#include <cmath>
#include <cstdio>
#include <string>

#include "common/progress.hpp"
#include "common/run.hpp"
#include "model.hpp"
#include "rules.hpp"

namespace recommender {
namespace {

template <class Rule>
void train(const Dataset& data, const example::RunOptions& run, const example::Checkpoints& checkpoints) {
  Model<tk::HashEmbeddingLayer<float, typename Rule::Options>> model(data, tk::SeedGenerator(run.seed));
  tk::ThreadPool pool(run.threads);
  model.set_context({.executor = &pool});
  typename Rule::Optimizer optimizer(model);
  checkpoints.resume(model, optimizer);
  std::printf("%zu ratings train, %zu test\n", data.training.size(), data.test.size());
  if (!data.columns.empty()) std::printf("%s\n", data.columns.c_str());

  example::Progress progress("ratings", data.training.size(), run.epochs,
                             checkpoints.open_loss_csv(batches_of(data.training).size()));
  for (int epoch = checkpoints.first_epoch(); epoch < checkpoints.end_epoch(run); ++epoch) {
    progress.start_epoch(epoch);
    const std::vector<Rating> order = data.shuffled(run.seed, epoch);
    const std::vector<Batch> batches = batches_of(order);
    for (std::size_t i = 0; i < batches.size(); ++i) {
      const Batch batch = batches[i];
      tk::clear_grads(model);
      const double squares = model.learn(batch, batch.size());
      optimizer.set_learning_rate(run.learning_rate(Rule::peak_learning_rate, epoch, i, batches.size()));
      optimizer.step();
      progress.advance(std::ssize(batch), squares / static_cast<double>(batch.size()));
    }
    checkpoints.save(run, epoch, model, optimizer);
  }

  double squares = 0;
  for (const Batch batch : batches_of(data.test)) squares += model.squared_error(batch);
  std::printf("test RMSE: %.4f\n", std::sqrt(squares / static_cast<double>(data.test.size())));
}

void run_program(int argc, char** argv) {
  DataOptions data_options;
  example::RunOptions run{.epochs = default_epochs};
  example::Flags flags("Trains a matrix factorisation on ratings, and tests it on every tenth of them.");
  data_options.add_to(flags);
  run.add_to(flags);
  example::Checkpoints checkpoints(flags);
  std::string optimizer;
  add_optimizer_flag(flags, checkpoints, optimizer);
  if (!flags.parse(argc, argv)) return;

  Dataset data(data_options);
  data.prepare(checkpoints, run, data_options);
  with_rule(optimizer, [&]<class Rule>(Rule /*rule*/) { train<Rule>(data, run, checkpoints); });
}

}  // namespace
}  // namespace recommender

int main(int argc, char** argv) {
  return example::report_errors("recommender", [&] { recommender::run_program(argc, argv); });
}
