#pragma once

// What the trainers share: their flags, the learning rate's schedule, and saving and resuming.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <trainkern/layers.hpp>

#include "common/fingerprint.hpp"
#include "common/flags.hpp"

#if defined(EXAMPLE_HAS_CHECKPOINTS)
#include <trainkern/checkpoint.hpp>
#endif

namespace example {

struct RunOptions {
  int epochs = 1;
  std::uint64_t seed = 0;
  int threads = 1;

  void add_to(Flags& flags) {
    flags.add_number("--epochs", epochs, "passes over the training data", 1, 1'000'000);
    flags.add_number("--seed", seed, "of all that is random", 0);
    flags.add_number("--threads", threads, "threads to use; the result is the same for any number", 1, 1024);
  }

  /// Falls in a line from `peak` to zero over the whole run.
  [[nodiscard]] double learning_rate(double peak, int epoch, std::size_t batch, std::size_t batches) const {
    const auto per_epoch = static_cast<double>(batches);
    return peak * (1 - (epoch * per_epoch + static_cast<double>(batch)) / (epochs * per_epoch));
  }
};

/// --save, --resume and --stop-after. A run that is stopped and resumed ends with the bits of one that is not.
class Checkpoints {
 public:
  explicit Checkpoints(Flags& flags) : flags_(flags) {
    flags.add_file("--save", save_path_, "write a checkpoint after every epoch");
    flags.add_file("--resume", resume_path_, "go on from a checkpoint, with its seed and number of epochs");
    flags.add_number("--stop-after", stop_after_, "stop after this epoch, as if interrupted", 1);
  }

  [[nodiscard]] int first_epoch() const { return first_epoch_; }
  [[nodiscard]] int end_epoch(const RunOptions& run) const {
    return stop_after_ > 0 ? std::min(stop_after_, run.epochs) : run.epochs;
  }

#if defined(EXAMPLE_HAS_CHECKPOINTS)
  /// Call it before the model is made, since a resumed run takes its options from the file.
  void prepare(RunOptions& run, const Fingerprint& data) {
    namespace fs = std::filesystem;
    data_ = data.text();
    if (!save_path_.empty() &&
        (fs::is_directory(save_path_) || !fs::is_directory(fs::absolute(save_path_).parent_path())))
      throw std::runtime_error("cannot save to " + save_path_ + ": it must be a file in a folder that exists");
    if (resume_path_.empty()) return;

    auto saved = trainkern::read_metadata(resume_path_);
    if (saved["data"] != data_) throw std::runtime_error(resume_path_ + " was not saved by a run on this data");
    if (flags_.given("--seed") && saved["seed"] != std::to_string(run.seed))
      throw std::runtime_error(resume_path_ + " was trained with --seed " + saved["seed"]);
    run.seed = std::stoull(saved["seed"]);
    if (!flags_.given("--epochs")) run.epochs = std::stoi(saved["epochs"]);
    first_epoch_ = std::stoi(saved["epochs_done"]);
    if (first_epoch_ > run.epochs)
      throw std::runtime_error(resume_path_ + " has had " + saved["epochs_done"] + " epochs, more than --epochs");
  }

  void resume(trainkern::Module& model, trainkern::Adam& adam) const {
    resume([&](const std::string& path) { trainkern::load(path, model, &adam); });
  }

  void save(const RunOptions& run, int epoch, const trainkern::Module& model, const trainkern::Adam& adam) const {
    save(run, epoch, [&](const std::string& path, const trainkern::SaveOptions& options) {
      trainkern::save(path, model, &adam, options);
    });
  }

  /// The same through load(path) and write(path, options), for a model that is not in one file.
  template <class Load>
  void resume(Load load) const {
    if (!resume_path_.empty()) load(resume_path_);
  }

  template <class Write>
  void save(const RunOptions& run, int epoch, Write write) const {
    if (save_path_.empty()) return;
    write(save_path_, trainkern::SaveOptions{.metadata = {{"data", data_},
                                                          {"seed", std::to_string(run.seed)},
                                                          {"epochs", std::to_string(run.epochs)},
                                                          {"epochs_done", std::to_string(epoch + 1)}}});
  }
#else
  void prepare(RunOptions& /*run*/, const Fingerprint& /*data*/) {
    if (!flags_.given("--save") && !flags_.given("--resume")) return;
    throw std::runtime_error("--save and --resume need nlohmann/json, which was not found when this program was built");
  }
  void resume(const auto&... /*unused*/) const {}
  void save(const auto&... /*unused*/) const {}
#endif

 private:
  Flags& flags_;
  std::string save_path_, resume_path_, data_;
  int stop_after_ = 0, first_epoch_ = 0;
};

}  // namespace example
