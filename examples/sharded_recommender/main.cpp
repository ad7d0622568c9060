// The recommender with its tables spread over the ranks of `mpirun -n N`. Every rank reads the ratings, and
// learns from its share of each batch.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <thread>
#include <trainkern/mpi.hpp>
#include <utility>

#include "common/progress.hpp"
#include "common/run.hpp"
#include "recommender/model.hpp"
#include "recommender/rules.hpp"

namespace recommender {
namespace {

struct World {
  MPI_Comm comm = MPI_COMM_WORLD;
  int rank = 0, size = 1;

  World() {
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
  }

  /// The ranks of a machine share its cores, unless mpirun has bound each to fewer.
  [[nodiscard]] int own_cores() const {
    MPI_Comm machine = MPI_COMM_NULL;
    int neighbours = 1;
    MPI_Comm_split_type(comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
    MPI_Comm_size(machine, &neighbours);
    MPI_Comm_free(&machine);
    return std::clamp(static_cast<int>(std::thread::hardware_concurrency()) / neighbours, 1, tk::usable_cores());
  }

  /// It may be empty.
  [[nodiscard]] Batch share_of(Batch batch) const {
    const auto edge = [&](int r) { return batch.begin() + std::ssize(batch) * r / size; };
    return {edge(rank), edge(rank + 1)};
  }

  [[nodiscard]] double sum(double value) const {
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_SUM, comm);
    return value;
  }

  /// Throws on all ranks unless each has the value of rank 0.
  template <class T>
  void agree_on(const char* what, const T& value) const {
    const std::uint64_t own = std::hash<T>{}(value);
    std::uint64_t first = own;
    MPI_Bcast(&first, 1, MPI_UINT64_T, 0, comm);
    tk::run_together(comm, [&] {
      if (own != first) throw std::runtime_error(std::string("the ranks differ in ") + what);
    });
  }
};

template <class Rule>
void train(const Dataset& data, const example::RunOptions& run, const example::Checkpoints& checkpoints,
           const World& world) {
  Model<tk::ShardedEmbedding<float, typename Rule::Options>> model(data, tk::SeedGenerator(run.seed), world.comm);
  tk::ThreadPool pool(run.threads);
  model.set_context({.executor = &pool});
  typename Rule::Optimizer optimizer(model);
  checkpoints.resume([&](const auto& file) { load_sharded(file, model, &optimizer, world.comm); });
  std::printf("%zu ratings train, %zu test; ranks: %d\n", data.training.size(), data.test.size(), world.size);
  if (!data.columns.empty()) std::printf("%s\n", data.columns.c_str());

  // Rank 0 alone writes the losses. If it cannot, all ranks must stop.
  example::LossCsv losses;
  tk::run_together(world.comm, [&] {
    if (world.rank == 0) losses = checkpoints.open_loss_csv(batches_of(data.training).size());
  });
  example::Progress progress("ratings", data.training.size(), run.epochs, std::move(losses));
  for (int epoch = checkpoints.first_epoch(); epoch < checkpoints.end_epoch(run); ++epoch) {
    progress.start_epoch(epoch);
    const std::vector<Rating> order = data.shuffled(run.seed, epoch);
    const std::vector<Batch> batches = batches_of(order);
    for (std::size_t i = 0; i < batches.size(); ++i) {
      const Batch batch = batches[i];
      tk::clear_grads(model);
      // The owners sum the ranks' gradients, so each rank divides by the size of the whole batch. A model
      // with dense parameters would call tk::sum_grads next.
      const double squares = model.learn(world.share_of(batch), batch.size());
      optimizer.set_learning_rate(run.learning_rate(Rule::peak_learning_rate, epoch, i, batches.size()));
      optimizer.step();
      const double loss = world.sum(squares) / static_cast<double>(batch.size());
      tk::run_together(world.comm, [&] { progress.advance(std::ssize(batch), loss); });
    }
    checkpoints.save(run, epoch, [&](const auto& file, const auto& options) {
      save_sharded(file, model, &optimizer, world.comm, options);
    });
  }

  double squares = 0;
  for (const Batch batch : batches_of(data.test)) squares += model.squared_error(world.share_of(batch));
  std::printf("test RMSE: %.4f\n", std::sqrt(world.sum(squares) / static_cast<double>(data.test.size())));
}

void run_program(int argc, char** argv, const World& world) {
  DataOptions data_options;
  example::RunOptions run{.epochs = default_epochs, .threads = world.own_cores()};
  example::Flags flags("Trains the recommender with its tables sharded over the ranks of mpirun.");
  data_options.add_to(flags);
  run.add_to(flags);
  example::Checkpoints checkpoints(flags);
  std::string optimizer;
  add_optimizer_flag(flags, checkpoints, optimizer);

  // A flag may be wrong, or a file missing, on one machine alone, and the others must not be left waiting.
  bool trains = false;
  tk::run_together(world.comm, [&] { trains = flags.parse(argc, argv); });
  world.agree_on("--help", trains);
  if (!trains) return;

  std::unique_ptr<Dataset> data;
  tk::run_together(world.comm, [&] {
    data = std::make_unique<Dataset>(data_options);
    data->prepare(checkpoints, run, data_options);
  });
  world.agree_on("the ratings", Dataset::fingerprint(data->training) + " " + Dataset::fingerprint(data->test));
  world.agree_on("--save", flags.given("--save"));
  world.agree_on("--resume", flags.given("--resume"));
  world.agree_on("the checkpoint to resume", checkpoints.first_epoch());
  world.agree_on("--optimizer", optimizer);
  world.agree_on("--seed", run.seed);
  world.agree_on("--epochs", run.epochs);
  world.agree_on("--stop-after", checkpoints.end_epoch(run));

  with_rule(optimizer, [&]<class Rule>(Rule /*rule*/) { train<Rule>(*data, run, checkpoints, world); });
}

}  // namespace
}  // namespace recommender

int main(int argc, char** argv) {
  int threading = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &threading);
  const recommender::World world;
  // All ranks have the same to say, errors too, so rank 0 speaks for them.
  for (std::FILE* stream : {stdout, stderr}) {
    if (world.rank != 0 && std::freopen("/dev/null", "w", stream) == nullptr) MPI_Abort(world.comm, 1);
  }
  const int status =
      example::report_errors("sharded_recommender", [&] { recommender::run_program(argc, argv, world); });
  MPI_Finalize();
  return status;
}
