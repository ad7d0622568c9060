#pragma once

// What the trainers share: their flags, the learning rate's schedule, and saving and resuming.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <stdexcept>
#include <string>
#include <trainkern/trainkern.hpp>

#include "common/files.hpp"
#include "common/fingerprint.hpp"
#include "common/flags.hpp"
#include "common/kept_flags.hpp"
#include "common/loss_csv.hpp"

#if defined(EXAMPLE_HAS_CHECKPOINTS)
#include <trainkern/checkpoint.hpp>
#endif

namespace example {

struct RunOptions {
  int epochs = 1;
  std::uint64_t seed = 0;
  int threads = trainkern::usable_cores();

  void add_to(Flags& flags) {
    flags.add_number("--epochs", epochs, "passes over the training data", 1, 1'000'000);
    flags.add_number("--seed", seed, "of all that is random", 0);
    flags.add_number("--threads", threads, "threads to use (default: all cores); any number gives the same result", 1,
                     1024);
  }

  /// Falls in a line from `peak` to zero over the whole run.
  [[nodiscard]] double learning_rate(double peak, int epoch, std::size_t batch, std::size_t batches) const {
    const auto per_epoch = static_cast<double>(batches);
    return peak * (1 - (epoch * per_epoch + static_cast<double>(batch)) / (epochs * per_epoch));
  }
};

/// What --bf16 asks of the products. The layers, and so the checkpoints, hold float either way.
inline trainkern::Precision precision_for(bool bf16) {
  return bf16 ? trainkern::Precision::bf16 : trainkern::Precision::full;
}

/// What a run's data must have in common with that of the run which it resumes, under the keys of a checkpoint.
using DataFingerprints = std::map<std::string, std::string>;

/// --save, --resume, --stop-after and --loss-csv. A run that is stopped and resumed ends with the bits of one that
/// is not.
class Checkpoints {
 public:
  explicit Checkpoints(Flags& flags) : flags_(flags) {
    flags.add_file("--save", save_path_, "write a checkpoint after every epoch");
    flags.add_file("--resume", resume_path_, "go on from a checkpoint, with its seed and number of epochs");
    flags.add_number("--stop-after", stop_after_, "stop after this epoch, as if interrupted", 1);
    LossCsv::add_flag(flags, loss_csv_path_);
  }

  template <class T>
  void keep(const std::string& flag, T& value) {
    kept_.keep(flag, value);
  }

  [[nodiscard]] int first_epoch() const { return first_epoch_; }
  [[nodiscard]] int end_epoch(const RunOptions& run) const {
    return stop_after_ > 0 ? std::min(stop_after_, run.epochs) : run.epochs;
  }

  /// Call it after resume(), so that a checkpoint that is refused costs the file no rows.
  [[nodiscard]] LossCsv open_loss_csv(std::size_t steps_per_epoch) const {
    return {loss_csv_path_, first_epoch_ * static_cast<std::int64_t>(steps_per_epoch), save_path_};
  }

  /// Whether it resumes a checkpoint that has no fingerprint of this name, as one from an earlier release may not.
  [[nodiscard]] bool resumes_without(const std::string& fingerprint) const {
    return !resume_path_.empty() && !data_.contains(fingerprint);
  }

#if defined(EXAMPLE_HAS_CHECKPOINTS)
  /// Call it before the model is made, since a resumed run takes its options from the file. `data` has at least the
  /// fingerprint "data", and `data_path` is the file that it came from, if any.
  void prepare(RunOptions& run, const std::string& data_path, const DataFingerprints& data) {
    if (!save_path_.empty()) check_save_path(save_path_, data_path);
    data_ = data;
    keep("--seed", run.seed);
    if (resume_path_.empty()) return;

    auto saved = trainkern::read_metadata(resume_path_);
    std::erase_if(data_, [&](const auto& entry) { return entry.first != "data" && !saved.contains(entry.first); });
    for (const auto& [key, fingerprint] : data_) {
      if (saved[key] != fingerprint) throw std::runtime_error(resume_path_ + " was not saved by a run on this data");
    }
    kept_.restore(flags_, resume_path_, saved);
    if (!flags_.given("--epochs")) run.epochs = std::stoi(saved["epochs"]);
    first_epoch_ = std::stoi(saved["epochs_done"]);
    if (first_epoch_ > run.epochs)
      throw std::runtime_error(resume_path_ + " has had " + saved["epochs_done"] + " epochs, more than --epochs");
  }

  /// `renamed` leads from the names of an earlier release's tensors to the model's paths.
  template <class Optimizer>
  void resume(trainkern::Module& model, Optimizer& optimizer,
              const std::map<std::string, std::string>& renamed = {}) const {
    resume([&](const std::string& path) {
      trainkern::LoadOptions options;
      for (const auto& tensor : trainkern::read_tensors(path)) {
        if (const auto found = renamed.find(tensor.name); found != renamed.end()) options.rename.insert(*found);
      }
      trainkern::load(path, model, &optimizer, options);
    });
  }

  template <class Optimizer>
  void save(const RunOptions& run, int epoch, const trainkern::Module& model, const Optimizer& optimizer) const {
    save(run, epoch, [&](const std::string& path, const trainkern::SaveOptions& options) {
      trainkern::save(path, model, &optimizer, options);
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
    trainkern::SaveOptions options{.metadata = data_};
    kept_.write_to(options.metadata);
    options.metadata["epochs"] = std::to_string(run.epochs);
    options.metadata["epochs_done"] = std::to_string(epoch + 1);
    write(save_path_, options);
  }
#else
  void prepare(RunOptions& /*run*/, const std::string& /*data_path*/, const DataFingerprints& /*data*/) {
    if (!flags_.given("--save") && !flags_.given("--resume")) return;
    throw std::runtime_error("--save and --resume need nlohmann/json, which was not found when this program was built");
  }
  void resume(const auto&... /*unused*/) const {}
  void save(const auto&... /*unused*/) const {}
#endif

 private:
  const Flags& flags_;
  std::string save_path_, resume_path_, loss_csv_path_;
  DataFingerprints data_;
  KeptFlags kept_;
  int stop_after_ = 0, first_epoch_ = 0;
};

}  // namespace example
