// Learns which item a user takes next. Read model.hpp for the network, and train() for the loop around it.

#include <cstdio>
#include <string>
#include <vector>

#include "common/progress.hpp"
#include "common/run.hpp"
#include "report.hpp"

namespace session_recommender {
namespace {

constexpr double peak_learning_rate = 0.005;

struct Options {
  std::string path, columns;
  std::vector<std::string> query;
  tk::RecurrentOptions gru;
  int sampled = 0;
  bool bf16 = false;
  example::RunOptions run{.epochs = 10};

  void add_to(example::Flags& flags) {
    flags.add_file("--ratings", path,
                   "a log of users, items and times, with or without ratings (default: generated sessions)");
    flags.add_text("--columns", columns, "the table's columns, by name or by number from 1 (default: found)",
                   {.shown_as = "USER,ITEM[,RATING][,TIME]", .needs = "--ratings"});
    flags.add_rate("--recurrent-dropout", gru.recurrent_dropout, "of the GRU's state (default 0)");
    flags.add_switch("--shared-by-batch", gru.shared_by_batch, "that dropout takes the same units from all of a batch");
    flags.add_number("--sampled", sampled, "train against a batch's targets and N random items, not all", 1,
                     10'000'000);
    flags.add_switch("--bf16", bf16, "let all products round to bfloat16, where that is faster");
    flags.add_ids("--query", query, "items, oldest first, to answer with the top ten");
    run.add_to(flags);
  }
};

void train(Model& model, const Dataset& data, const Options& options, const example::Checkpoints& checkpoints) {
  tk::Adam adam(model);
  use_adamw(adam);
  checkpoints.resume(model, adam);
  std::vector<Item> drawn(static_cast<std::size_t>(options.sampled));
  const std::vector<float> offsets = data.sampling_offsets(options.sampled);
  const Sample sample = drawn.empty() ? Sample{} : Sample{.items = drawn, .offsets = offsets};

  example::Progress progress("items", data.training_steps(), options.run.epochs,
                             checkpoints.open_loss_csv(batches_of(data.training).size()));
  for (int epoch = checkpoints.first_epoch(); epoch < checkpoints.end_epoch(options.run); ++epoch) {
    // The draws depend on the seed and the epoch alone, so that a run can resume.
    example::Random random(tk::SeedGenerator(options.run.seed).fork(epoch).state().seed);
    std::vector<Window> windows = data.training;
    random.shuffle(windows);
    const std::vector<Batch> batches = batches_of(windows);
    progress.start_epoch(epoch);
    for (std::size_t i = 0; i < batches.size(); ++i) {
      for (Item& item : drawn) item = random.below(static_cast<Item>(data.item_ids.size()));
      tk::clear_grads(model);
      const double loss = model.learn(batches[i], sample);
      adam.set_learning_rate(options.run.learning_rate(peak_learning_rate, epoch, i, batches.size()));
      adam.step();
      progress.advance(batches[i].real_steps, loss);
    }
    checkpoints.save(options.run, epoch, model, adam);
  }
}

void run(int argc, char** argv) {
  Options options;
  example::Flags flags("Trains a GRU to predict each user's next item, and tests it on the last five of each.");
  options.add_to(flags);
  example::Checkpoints checkpoints(flags);
  checkpoints.keep("--recurrent-dropout", options.gru.recurrent_dropout);
  checkpoints.keep("--shared-by-batch", options.gru.shared_by_batch);
  checkpoints.keep("--sampled", options.sampled);
  checkpoints.keep("--bf16", options.bf16);
  if (!flags.parse(argc, argv)) return;

  const recommender::Ratings ratings = options.path.empty()
                                           ? generated_sessions()
                                           : read_ratings(options.path, options.columns, recommender::Times::read);
  const Dataset data(options.path, ratings);
  checkpoints.prepare(options.run, options.path, {{"data", data.fingerprint()}});
  std::vector<Item> query;
  for (const std::string& id : options.query) query.push_back(data.item_with_id(id));
  if (query.empty()) query.assign(data.training[0].begin(), data.training[0].begin() + 2);

  std::printf("%zu items; %zu steps train, %zu test\n", data.item_ids.size(), data.training_steps(), data.test.size());
  if (!options.path.empty())
    std::printf("%s%s\n", ratings.columns.c_str(),
                ratings.times.empty() ? "; without times, lines give the order" : "");
  Model model(std::ssize(data.item_ids), options.gru, tk::SeedGenerator(options.run.seed));
  tk::ThreadPool pool(options.run.threads);
  tk::Workspace workspace;
  model.set_context({.executor = &pool, .workspace = &workspace, .precision = example::precision_for(options.bf16)});
  train(model, data, options, checkpoints);
  print_answer(model, data, query);
  print_test(model, data);
}

}  // namespace
}  // namespace session_recommender

int main(int argc, char** argv) {
  return example::report_errors("session_recommender", [&] { session_recommender::run(argc, argv); });
}
