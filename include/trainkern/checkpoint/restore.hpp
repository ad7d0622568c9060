#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "trainkern/checkpoint/chain/watches.hpp"
#include "trainkern/checkpoint/names.hpp"
#include "trainkern/module/state/reader.hpp"

namespace trainkern {

/// The options of load, load_torch and load_sharded.
struct LoadOptions {
  /// False allows a partial load: what the file lacks keeps its value, and what the model lacks is skipped.
  /// A wrong type is an error either way, and so is a wrong shape without skip_mismatched.
  bool strict = true;
  /// Loads the part of the file that lies under this path, such as "encoder", and ignores the rest.
  std::string prefix = {};
  /// Allows a tensor of one floating type to be loaded into another, rounded to nearest, unless a value overflows.
  bool convert = false;
  /// If given, a partial load that succeeds puts here the names that it skipped.
  std::vector<std::string>* skipped = nullptr;
  /// Skips the file's optimizer and the slots of its hash tables. The model's, and those of an optimizer that is
  /// given, start afresh and keep their options.
  bool weights_only = false;
  /// A tensor of another shape than the model's is skipped, with its slots, and is named in `skipped`.
  bool skip_mismatched = false;
  /// From a name in the file to a path in the model. What lies under that name goes with it; the longest match wins.
  std::map<std::string, std::string> rename = {};
};

namespace detail {

/// One load. It gathers every fault and every change, and makes the changes only if there was no fault.
class Restore final : public LoadPlan {
 public:
  /// Throws Error if a file does not match its checksum.
  Restore(Checkpoint source, LoadOptions options)
      : source_(std::move(source)),
        options_(std::move(options)),
        tensors_(source_),
        watches_(source_.is_chain()),
        id_(source_.id()) {
    options_.prefix = without_final_dot(options_.prefix);
    omits.slots = options_.weights_only;
    strict = options_.strict;
    place_in_set = source_.place_in_set();
    source_.verify_checksums();
    rename();
  }

  Restore(const Restore&) = delete;
  Restore& operator=(const Restore&) = delete;

  [[nodiscard]] const LoadOptions& options() const { return options_; }
  [[nodiscard]] NamedTensors& tensors() { return tensors_; }
  [[nodiscard]] bool contains(const std::string& name) const override { return tensors_.table().contains(name); }

  /// Whether this is a load_torch.
  [[nodiscard]] bool is_for_torch() const { return omits.generators; }

  /// Throws the Error for a state_dict that was given to load, or a checkpoint that was given to load_torch. The mix-up
  /// shows in the names, or in the seeds: they are the only U64 tensors, and PyTorch's files have none.
  [[noreturn]] void fail_as_wrong_loader() const {
    fail(source_.label(), is_for_torch() ? "the file is a checkpoint from save, and no state_dict: read it with load"
                                         : "the file is a PyTorch state_dict: read it with load_torch");
  }

  const TensorInfo* find(const std::string& name, Dtype dtype, const Shape& shape) override {
    NamedTensors::Entry* const entry = tensors_.find(name);
    if (entry == nullptr) {
      if (strict && dtype == Dtype::u64 && !is_for_torch() && source_.is_for_torch()) fail_as_wrong_loader();
      mismatch(name, "is missing from the file");
      return nullptr;
    }
    if (skips(name, shape)) return nullptr;
    entry->claimed = true;
    const TensorInfo& tensor = *entry->tensor;
    if (!has_shape(tensor, shape)) {
      refuse(name, "is " + shape_text(tensor.shape) + " in the file, but must be " + shape_text(shape));
      return nullptr;
    }
    file_of(tensor).record_crc(tensor);
    if (tensor.dtype != dtype && !converts(name, tensor, dtype)) return nullptr;
    any_fits_ = true;
    return &tensor;
  }

  void refuse(std::string_view name, std::string_view why) override {
    faults_.append("\n  ").append(name).append(" ").append(why);
  }

  void on_commit(std::function<void()> change) override { changes_.push_back(std::move(change)); }

  void read_on_commit(const TensorInfo& tensor, const StridedRows<void>& out) override {
    on_commit([&tensor, out] { read_strided(tensor, out); });
  }

  void skip_all(const std::string& path) override {
    for (const auto position : tensors_.under(path)) position->second.claimed = true;
  }

  [[nodiscard]] bool is_mismatched(const std::string& name, const Shape& shape) const override {
    const auto found = tensors_.table().find(name);
    return options_.skip_mismatched && found != tensors_.table().end() && !has_shape(*found->second.tensor, shape);
  }

  bool skips(const std::string& name, const Shape& shape) override {
    if (!is_mismatched(name, shape)) return false;
    tensors_.find(name)->claimed = true;
    if (!lies_under(name, slots_path)) skipped_.push_back(name);  // a weight is listed, but not its slots
    return true;
  }

  /// The later of two paths may lead to the earlier one, so they are merged from the last to the first.
  void merge_paths(const std::string& root, const std::vector<SecondPath>& paths) override {
    const auto compare = [&](const std::string& /*name*/, const auto& first, const auto& second) {
      if (same_values(*first.tensor, *second.tensor)) return;
      mismatch(std::string(second.name_in_file),
               "differs from " + std::string(first.name_in_file) + ", but in the model they are one");
    };
    for (auto second = paths.rbegin(); second != paths.rend(); ++second)
      tensors_.put_in(join_path(root, second->first_path), tensors_.take_out(join_path(root, second->path)), compare);
    merged_.emplace_back(root, paths);
  }

  /// The load of another rank's file. Only shards of tables are read from it, so it is not strict.
  LoadPlan& of_rank(int rank) override {
    std::unique_ptr<Restore>& other = other_ranks_[rank];
    if (other) return *other;
    LoadOptions options = options_;
    options.strict = false;
    options.skip_mismatched = false;
    other = std::make_unique<Restore>(source_.of_rank(rank), options);
    for (const auto& [root, paths] : merged_) other->merge_paths(root, paths);
    return *other;
  }

  void track(const std::string& name, const TrackedRows& rows) override {
    const NamedTensors::Entry* const found = tensors_.find(name);
    if (found == nullptr || !id_ || !NewWatches::are_worth_it_for(rows)) return;
    const Index limit = rows.parameter != nullptr ? rows.parameter->rows : rows_of(found->tensor->shape);
    NewWatches::Entry& entry = watches_.entry_for(rows, limit);
    std::shared_ptr<const void> token;
    if (rows.slots != nullptr) {
      std::shared_ptr<const void>& of_these_slots = slot_tokens_[rows.slots];
      if (!of_these_slots) of_these_slots = std::make_shared<char>();
      token = of_these_slots;
    }
    entry.saved->tensors[std::string(found->name_in_file)] = token;
    on_commit([this, &entry, slots = rows.slots, token] {
      watches_.start(entry);
      if (slots != nullptr) slots->token = token;
    });
  }

  /// Counts as unexpected each tensor that nobody has claimed and for which wanted(name) holds. Then throws
  /// Error with all the faults, if there are any, or if a file has changed since it was opened.
  template <class Wanted>
  void check(Wanted wanted) {
    for (const auto& [name, entry] : tensors_.table()) {
      if (entry.claimed || !wanted(name)) continue;
      if (strict && entry.tensor->dtype == Dtype::u64 && is_for_torch() && !source_.is_for_torch())
        fail_as_wrong_loader();
      mismatch(name, "is unexpected: the model has no place for it");
    }
    for (const auto& [rank, other] : other_ranks_) faults_ += other->faults_;
    if (!faults_.empty()) fail(source_.label(), "the file does not fit the model:", faults_);
    if (!any_fits_ && !skipped_.empty())
      fail(source_.label(), "no tensor of the file fits the model; the first difference is ", skipped_.front());
    for_each_file([](SafetensorsFile& file) { file.check_unchanged(); });
  }

  /// Makes the changes, once check() has passed. It allocates nothing, and fails only if a file now does.
  void commit() {
    try {
      for (const auto& change : changes_) change();
      for_each_file([](SafetensorsFile& file) {
        if (file.has_unverified_reads()) file.check_unchanged();
      });
    } catch (const LateReadError& error) {
      throw Error(std::string(error.what()) + "; the model is half loaded, so load it again");
    }
    if (id_) watches_.confirm(*id_);
    if (options_.skipped) *options_.skipped = std::move(skipped_);
  }

 private:
  /// Whether the tensor may be converted to `dtype`. If not, it records the fault.
  bool converts(const std::string& name, const TensorInfo& tensor, Dtype dtype) {
    const std::string wanted(info_of(dtype).name);
    const bool both_real = is_real(dtype) && is_real(tensor.dtype);
    if (!both_real || !options_.convert) {
      refuse(name, "is " + std::string(info_of(tensor.dtype).name) + " in the file, but must be " + wanted +
                       (both_real ? " (or set LoadOptions::convert)" : ""));
      return false;
    }
    const std::optional<double> too_large = overflowing_value(tensor, dtype);
    if (too_large) refuse(name, message_of("cannot be converted", {*too_large, " overflows ", wanted}));
    return !too_large;
  }

  /// All are taken out before any is put back, so that two names can change places. The longest come first.
  void rename() {
    std::vector<std::pair<std::string, NamedTensors::Taken>> moved;
    for (auto pair = options_.rename.rbegin(); pair != options_.rename.rend(); ++pair) {
      const std::string from = without_final_dot(pair->first);
      const std::string to = join_path(options_.prefix, without_final_dot(pair->second));
      moved.emplace_back(join_path(slots_path, to), tensors_.take_out(join_path(slots_path, from)));
      NamedTensors::Taken settings = tensors_.take_out(std::string(settings_path));
      moved.emplace_back(settings_path, std::move(settings));  // they stay, even if the empty name is renamed
      moved.emplace_back(to, tensors_.take_out(from));
      if (moved.back().second.empty()) mismatch(pair->first, "is to be renamed, but is missing from the file");
    }
    for (const auto& [path, taken] : moved) {
      tensors_.put_in(path, taken, [&](const std::string& name, const auto& first, const auto& second) {
        refuse(name, "would be both " + std::string(first.name_in_file) + " and " + std::string(second.name_in_file));
      });
    }
  }

  /// A fault in a strict load, and otherwise a name that is skipped.
  void mismatch(const std::string& name, std::string_view why) {
    if (options_.strict) {
      refuse(name, why);
    } else {
      skipped_.push_back(name);
    }
  }

  template <class Visit>
  void for_each_file(const Visit& visit) {
    for (SafetensorsFile& file : source_.files()) visit(file);
    for (const auto& [rank, other] : other_ranks_) other->for_each_file(visit);
  }

  Checkpoint source_;
  LoadOptions options_;
  NamedTensors tensors_;
  NewWatches watches_;
  std::optional<FileId> id_;
  std::map<const SlotIdentity*, std::shared_ptr<const void>> slot_tokens_;
  std::vector<std::pair<std::string, std::vector<SecondPath>>> merged_;
  std::map<int, std::unique_ptr<Restore>> other_ranks_;
  bool any_fits_ = false;
  std::string faults_;
  std::vector<std::string> skipped_;
  std::vector<std::function<void()>> changes_;
};

/// Opens `path`, calls prepare(restore), which must end with restore.check(), and commits. The load of a sharded set
/// starts from rank 0's file.
template <class = void>  // so that it can be compiled once for many programs
void run_load(std::string_view function, const std::filesystem::path& path, const LoadOptions& options,
              const std::function<void(Restore&)>& prepare) {
  for (int attempt = 1;; ++attempt) {
    Checkpoint source(function, path);
    const std::optional<Manifest> set = source.set();
    std::optional<Restore> restore;
    try {
      if (set) source = source.of_rank(0);
      prepare(restore.emplace(std::move(source), options));
    } catch (const Error&) {
      if (set && attempt < most_load_attempts && set->was_replaced(path)) continue;
      throw;
    }
    return restore->commit();
  }
}

}  // namespace detail
}  // namespace trainkern
