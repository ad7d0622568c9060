#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <list>
#include <optional>
#include <string>

#include "trainkern/checkpoint/save_load.hpp"
#include "trainkern/mpi/generations.hpp"
#include "trainkern/mpi/sharded_embedding.hpp"

namespace trainkern {
namespace detail {

/// Adds what all ranks must agree on: which tables lie where in the model, and what the optimizer steps.
template <class Optimizers>
void add_model_to_signature(const Ranks& ranks, const Module& model, const Optimizers& optimizers,
                            Signature& signature) {
  model.for_each_module([&](const std::string& path, const Module& module) {
    for (std::size_t i = 0; i < optimizers.size(); ++i) {
      if (&module == &optimizers[i]->module()) signature.add(path, OptimizerState::name_of(*optimizers[i]), i);
    }
    const auto* const table = dynamic_cast<const TableOnRanks*>(&module);
    if (table == nullptr) return;
    int relation = MPI_IDENT;
    ranks.call(MPI_Comm_compare(table->comm, ranks.comm(), &relation));
    ranks.check.that(relation == MPI_IDENT || relation == MPI_CONGRUENT, "the table \"", path,
                     "\" is spread over other ranks than those of this communicator");
    signature.add(path, table->identity);
  });
}

inline void add_options_to_signature(const LoadOptions& options, Signature& signature) {
  signature.add(options.strict, without_final_dot(options.prefix), options.convert, options.weights_only,
                options.skip_mismatched);
  for (const auto& [name, path] : options.rename) signature.add(name, path);
}

/// A rank's file is open to those who could use both the earlier manifest and a rank's file of that set.
inline std::optional<FileAccess> access_after(const Manifest& earlier, const std::filesystem::path& path, int rank) {
  std::optional<FileAccess> of_manifest = FileAccess::of(path);
  if (earlier.ranks == 0 || !of_manifest) return of_manifest;
  std::optional<FileAccess> access =
      FileAccess::of(earlier.find_file("save_sharded", path, std::min<std::int64_t>(rank, earlier.ranks - 1)));
  if (!access) return of_manifest;
  access->narrow_to(*of_manifest);
  return access;
}

/// Whether a set's chain has room for a link of that many ranks. One process may load it all, with each file open.
inline bool can_grow(const Manifest& set, int ranks) {
  constexpr Index most_files = 512, least_links = 8;
  const Index links = set.earlier_count + 1;
  return set.ranks == ranks && links < std::clamp(most_files / ranks, least_links, most_chain_links);
}

/// This rank's link after the set at `path`. All ranks get one, or none does.
inline std::optional<PlannedLink> plan_links(const Ranks& ranks, const std::filesystem::path& path,
                                             const Manifest& earlier, PlannedSave<>& state) {
  std::optional<PlannedLink> link;
  ranks.together([&] {
    std::optional<Checkpoint> own_files;
    try {
      own_files.emplace("save_sharded", path, earlier, ranks.rank());
    } catch (const Error&) {
      return;  // they are missing or damaged, so a whole save replaces them
    }
    if (own_files->id()) link = state.link_after(*own_files);
  });
  if (!ranks.all(link.has_value()) || !link) return std::nullopt;
  const ChainGrowth growth{.stored_bytes = ranks.sum(link->growth.stored_bytes),
                           .link_bytes = ranks.sum(link->growth.link_bytes),
                           .whole_bytes = ranks.sum(link->growth.whole_bytes)};
  if (!growth.favours_a_link()) link.reset();
  return link;
}

}  // namespace detail

/// Saves a model with ShardedEmbeddings: a file for each rank beside `path`, and then the manifest at `path`.
///
/// It is collective, and all ranks must see one file system. The earlier set stays whole until the new manifest has
/// replaced its own, and is then removed. Of two jobs that save to one path, the later to finish wins.
/// An incremental save keeps the earlier set's files, and adds those with each rank's changes.
/// read_metadata(path) gives rank 0's metadata. Throws Error on all ranks if save() would throw on any.
inline void save_sharded(const std::filesystem::path& path, detail::AsModel<const Module> model,
                         const detail::SavedOptimizers& optimizer, MPI_Comm comm, const SaveOptions& options = {}) {
  using namespace detail;
  const Ranks ranks("save_sharded", comm);
  std::filesystem::path manifest, own_file;
  std::optional<GenerationLock> lock;
  std::list<GenerationLock> earlier_locks;
  Manifest earlier, set;
  bool may_follow = false;
  std::optional<PlannedSave<>> state;
  std::optional<PlannedLink> link;
  FileId own_id;
  Signature signature(options.weights_only, options.incremental);
  const auto plan = [&] {
    add_model_to_signature(ranks, model, optimizer, signature);
    manifest = follow_symlinks(file_label(ranks.check.function.owner, path), path);
    signature.add(manifest.filename().native());
    state.emplace(checkpoint_tensors(model, optimizer, options.weights_only), options.incremental);
    if (ranks.rank() != 0) return;
    ranks.check.that(manifest.has_filename(), path.native(), ": the path does not name a file");
    remove_dead_generations(manifest);
    earlier = Manifest::read_if_any(manifest);
    set = Manifest{.generation = claim_generation(manifest, earlier.generation, lock),
                   .ranks = ranks.size(),
                   .stamp = std::chrono::system_clock::now().time_since_epoch().count(),
                   .incremental = options.incremental};
    may_follow =
        options.incremental && can_grow(earlier, ranks.size()) && hold_generations(manifest, earlier, earlier_locks);
  };
  const auto write_own_file = [&] {
    own_file = set.file(manifest, ranks.rank());
    own_id = write_safetensors("save_sharded", own_file, link ? link->tensors : state->whole(),
                               set.metadata_of_rank(ranks.rank()), access_after(earlier, path, ranks.rank()),
                               link ? link->own_keys : Metadata());
  };
  const auto write_manifest = [&] {
    if (ranks.rank() != 0) return;
    for (int rank = 0; rank < ranks.size(); ++rank) {
      ranks.check.that(std::filesystem::exists(set.file(manifest, rank)), "rank 0 cannot see ",
                       set.file(manifest, rank).native(), ": all ranks must save to one folder");
    }
    set.write(manifest, options.metadata);
    lock.reset();
    earlier_locks.clear();
    remove_dead_generations(manifest);
    remove_stale_links(manifest);
  };

  ranks.together(plan, signature);
  ranks.broadcast(&earlier, 1, 0);
  ranks.broadcast(&set, 1, 0);
  ranks.broadcast(&may_follow, 1, 0);
  if (may_follow) link = plan_links(ranks, path, earlier, *state);
  if (link) set.follow(earlier);
  try {
    ranks.together(write_own_file);
    ranks.together(write_manifest);
  } catch (...) {
    ::unlink(own_file.c_str());
    ranks.check_all_ranks(nullptr);  // rank 0 keeps the lock until all have cleared up
    throw;
  }
  state->finish(own_id);
}

/// Loads a set that any number of ranks has saved. Each rank reads only the files that may hold its keys.
///
/// Parameters, the optimizer and saved state come from the first of those: the rank's own, if the number of ranks is
/// the same. It is collective. Throws Error on all ranks, with nothing changed, if load() would throw on any, or if
/// they differ in their tables, their options or in having an optimizer.
inline void load_sharded(const std::filesystem::path& path, detail::AsModel<Module> model,
                         const detail::LoadedOptimizers& optimizer, MPI_Comm comm, const LoadOptions& options = {}) {
  using namespace detail;
  const Ranks ranks("load_sharded", comm);
  const Shard own{.rank = ranks.rank(), .ranks = ranks.size()};
  Manifest set;
  std::optional<Restore> restore;
  Signature signature;
  const auto read_manifest = [&] {
    add_model_to_signature(ranks, model, optimizer, signature);
    add_options_to_signature(options, signature);
    if (ranks.rank() == 0) set = Manifest::read(ranks.check.function.owner, path);
  };
  const auto prepare = [&] {
    const auto first_file_of = [&](int rank) {
      return Shard{.rank = rank, .ranks = own.ranks}.overlapping(static_cast<int>(set.ranks)).begin;
    };
    restore.emplace(Checkpoint(ranks.check.function.owner, path, set, static_cast<int>(first_file_of(own.rank))),
                    options);
    // Ranks that start from the same file must not draw the same masks.
    if (own.rank > 0 && first_file_of(own.rank - 1) == first_file_of(own.rank)) restore->fork_generators = own.rank;
    prepare_load(*restore, model, optimizer);
  };

  for (int attempt = 1;; ++attempt) {
    ranks.together(read_manifest, signature);
    ranks.broadcast(&set, 1, 0);
    try {
      ranks.together(prepare);
      break;
    } catch (...) {
      bool replaced = false;
      ranks.together([&] { replaced = ranks.rank() == 0 && set.was_replaced(path); });
      ranks.broadcast(&replaced, 1, 0);
      if (!replaced || attempt == most_load_attempts) throw;
    }
  }
  ranks.together([&] { restore->commit(); });
}

}  // namespace trainkern
