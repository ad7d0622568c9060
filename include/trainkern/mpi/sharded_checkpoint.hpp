#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <string>
#include <system_error>
#include <vector>

#include "trainkern/checkpoint/save_load.hpp"
#include "trainkern/mpi/sharded_embedding.hpp"

namespace trainkern {
namespace detail {

/// Names the files of one whole set.
struct Manifest {
  std::int64_t generation = 0;  ///< Rises with each save, so a new set never overwrites the one before.
  std::int64_t ranks = 0;
  std::int64_t stamp = 0;  ///< Tells the set's files from those of other runs.

  static Manifest read(const char* function, const std::filesystem::path& path) {
    const SafetensorsFile file(function, path);
    Manifest manifest;
    if (!file.tensors().contains("shards.ranks")) fail(file.label(), "it is not the manifest of a sharded checkpoint");
    Restore restore(file, {});
    const StateReader reader(restore, "shards");
    reader.read_value("generation", manifest.generation);
    reader.read_value("ranks", manifest.ranks);
    reader.read_value("stamp", manifest.stamp);
    restore.finish();
    if (manifest.ranks < 1 || manifest.ranks > INT_MAX || manifest.generation < 1 || manifest.generation == INT64_MAX)
      fail(file.label(), "the manifest names ", manifest.ranks, " ranks and generation ", manifest.generation);
    return manifest;
  }

  void write(const std::filesystem::path& path, const Metadata& metadata) const {
    OutgoingTensors tensors;
    const StateWriter writer(tensors, "shards");
    writer.write_value("generation", generation);
    writer.write_value("ranks", ranks);
    writer.write_value("stamp", stamp);
    write_safetensors("save_sharded", path, tensors.list, metadata);
  }

  [[nodiscard]] std::filesystem::path file(std::filesystem::path path, std::int64_t rank) const {
    return path += "." + std::to_string(generation) + ".rank-" + std::to_string(rank) + "-of-" + std::to_string(ranks);
  }

  [[nodiscard]] Metadata label(std::int64_t rank) const {
    return {{"rank", std::to_string(rank)}, {"stamp", std::to_string(stamp)}};
  }

  /// A file that is left over does no harm, so this does not fail. It stops at the first that is not there.
  void remove_files(const std::filesystem::path& path, Range range) const {
    std::error_code ignored;
    for (Index rank = range.begin; rank < range.end; ++rank) {
      if (!std::filesystem::remove(file(path, rank), ignored)) return;
    }
  }
};

/// The set that `path` names, or none.
inline Manifest earlier_set(const std::filesystem::path& path) {
  try {
    return Manifest::read("save_sharded", path);
  } catch (const Error&) {
    return {};
  }
}

inline void check_shards(const Ranks& ranks, const Module& model) {
  model.for_each_module([&](const std::string& path, const Module& module) {
    const auto* const shard = dynamic_cast<const Shard*>(&module);
    int relation = MPI_IDENT;
    if (shard != nullptr) ranks.call(MPI_Comm_compare(shard->comm, ranks.comm(), &relation));
    ranks.check.that(relation == MPI_IDENT || relation == MPI_CONGRUENT, "the table \"", path,
                     "\" is spread over other ranks than those of this communicator");
  });
}

/// The saved ranks that may hold keys of this one. Ranks own ranges of shares, so they are few and adjacent.
inline Range saved_ranks_for(const Ranks& ranks, int saved_ranks) {
  const auto first_share = [&](int rank) {
    return static_cast<std::uint64_t>(ceil_div(Index{rank} << 32, ranks.size()));
  };
  return {owner_of_share(first_share(ranks.rank()), saved_ranks),
          owner_of_share(first_share(ranks.rank() + 1) - 1, saved_ranks) + 1};
}

/// The open files of a set that one rank needs. While it lives, the model's shards know all but the first.
class ShardFiles {
 public:
  explicit ShardFiles(Module& model) : model_(model) {}
  ShardFiles(const ShardFiles&) = delete;
  ShardFiles& operator=(const ShardFiles&) = delete;
  ~ShardFiles() {
    for (Shard* shard : shards_) shard->further_files.clear();
  }

  void open(const Ranks& ranks, const std::filesystem::path& path, const Manifest& set, const LoadOptions& options) {
    const Range saved = saved_ranks_for(ranks, static_cast<int>(set.ranks));
    for (Index rank = saved.begin; rank < saved.end; ++rank) {
      const SafetensorsFile& file = files_.emplace_back("load_sharded", set.file(path, rank));
      if (file.metadata() != set.label(rank)) fail(file.label(), "the file belongs to another set than the manifest");
      restores_.emplace_back(file, options);
    }
    const std::string& prefix = first().options().prefix;
    model_.for_each_module([&](const std::string& name, Module& module) {
      auto* const shard = dynamic_cast<Shard*>(&module);
      if (shard == nullptr) return;
      shards_.push_back(shard);
      for (auto restore = restores_.begin() + 1; restore != restores_.end(); ++restore)
        shard->further_files.push_back(StateReader(*restore, prefix).under(name));
    });
  }

  [[nodiscard]] Restore& first() { return restores_.front(); }

  /// Throws the faults of the further files, of which nothing but the shards is wanted.
  void check_further() {
    for (auto restore = restores_.begin() + 1; restore != restores_.end(); ++restore)
      restore->check([](const std::string&) { return false; });
  }

 private:
  Module& model_;
  std::deque<SafetensorsFile> files_;
  std::deque<Restore> restores_;
  std::vector<Shard*> shards_;
};

}  // namespace detail

/// Saves a model with ShardedEmbeddings: a file for each rank beside `path`, and then the manifest at `path`.
///
/// It is collective, and all ranks must see one file system. The earlier set stays whole until the new
/// manifest has replaced its own, and is then removed. read_metadata(path) gives rank 0's metadata. Throws
/// Error on all ranks if save() would throw on any.
inline void save_sharded(const std::filesystem::path& path, const Module& model, const detail::Optimizer* optimizer,
                         MPI_Comm comm, const SaveOptions& options = {}) {
  const detail::Ranks ranks("save_sharded", comm);
  detail::Manifest earlier, set;
  const auto plan = [&] {
    detail::check_shards(ranks, model);
    if (ranks.rank() != 0) return;
    earlier = detail::earlier_set(path);
    set = {.generation = earlier.generation + 1,
           .ranks = ranks.size(),
           .stamp = std::chrono::system_clock::now().time_since_epoch().count()};
  };
  ranks.together(plan, detail::Signature(path.filename().string(), optimizer != nullptr));
  ranks.broadcast(&set, 1, 0);
  try {
    ranks.together([&] { save(set.file(path, ranks.rank()), model, optimizer, {set.label(ranks.rank())}); });
    ranks.together([&] {
      if (ranks.rank() != 0) return;
      for (int rank = 0; rank < ranks.size(); ++rank) {
        ranks.check.that(std::filesystem::exists(set.file(path, rank)), "rank 0 cannot see ",
                         set.file(path, rank).string(), ": all ranks must save to one folder");
      }
      set.write(path, options.metadata);
      earlier.remove_files(path, {0, earlier.ranks});
    });
  } catch (const Error&) {
    set.remove_files(path, {ranks.rank(), ranks.rank() + 1});
    throw;
  }
}

/// Loads a set that any number of ranks has saved. Each rank reads only the files that may hold its keys.
///
/// Parameters, the optimizer and saved state come from the first of those: the rank's own, if the number of ranks is
/// the same. It is collective. Throws Error on all ranks, with nothing changed, if load() would throw on any.
inline void load_sharded(const std::filesystem::path& path, Module& model, detail::Optimizer* optimizer, MPI_Comm comm,
                         const LoadOptions& options = {}) {
  const detail::Ranks ranks("load_sharded", comm);
  detail::Manifest set;
  ranks.together([&] {
    detail::check_shards(ranks, model);
    if (ranks.rank() == 0) set = detail::Manifest::read("load_sharded", path);
  });
  ranks.broadcast(&set, 1, 0);

  detail::ShardFiles files(model);
  ranks.together([&] {
    files.open(ranks, path, set, options);
    detail::prepare_load(files.first(), model, optimizer);
    files.check_further();
  });
  ranks.together([&] { files.first().commit(); });
}

}  // namespace trainkern
