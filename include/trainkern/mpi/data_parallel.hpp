#pragma once

// The dense part of a Module, of which every rank has a copy. These functions are collective, take scratch
// from the context's workspace, and throw Error on all ranks, with nothing changed, if the ranks' parameters
// differ in path, shape, type or being frozen, or if the module has a HashEmbeddingLayer that is not frozen.

#include <cmath>

#include "trainkern/mpi/replica.hpp"
#include "trainkern/optim/gradients.hpp"

namespace trainkern {

/// Runs work() on each rank, for steps of your own that may fail on one alone, such as reading a file.
///
/// If it throws on any rank, all throw Error with the message of the lowest such rank. It must not communicate.
template <class Work>
void run_together(MPI_Comm comm, const Work& work) {
  detail::Ranks("run_together", comm).together(work);
}

/// Gives every rank the parameters of rank `root`. Saved state, such as generators, stays each rank's own.
///
/// Throws Error if root is not a rank of comm, or differs between ranks.
inline void broadcast_parameters(Module& module, MPI_Comm comm, int root = 0, const Context& context = {}) {
  detail::Replica("broadcast_parameters", module, comm, context, root).broadcast(root);
}

/// Replaces each trainable parameter's gradients, dense and sparse, by their mean over the ranks.
///
/// A gradient that a rank lacks counts as zero. A ShardedEmbedding is left alone: its backward has summed.
inline void average_grads(Module& module, MPI_Comm comm, const Context& context = {}) {
  detail::Replica replica("average_grads", module, comm, context);
  replica.reduce(1.0 / replica.ranks().size());
}

/// As average_grads, but the sum: for a loss that is divided by the size of the global batch.
inline void sum_grads(Module& module, MPI_Comm comm, const Context& context = {}) {
  detail::Replica("sum_grads", module, comm, context).reduce(1);
}

/// The squared norm of the whole model's gradient: rank 0's dense part, and every rank's shards.
///
/// Call it after average_grads or sum_grads. Every rank gets the same bits.
inline double squared_grad_norm(const Module& model, MPI_Comm comm, const Context& context = {}) {
  const detail::Ranks ranks("squared_grad_norm", comm);
  double own = 0, sum = 0;
  ranks.together([&] {
    const Context effective = model.effective_context(context);
    ranks.check_threads(effective);
    detail::ElementPass pass(effective);
    for (const auto& [path, weight, parameter, table] : detail::Listing::of(model)->trainables) {
      const bool counts_here = ranks.rank() == 0 || (table != nullptr && table->is_shard());
      if (weight->trainable() && counts_here) detail::TrainableAccess::gradient(*weight).add_squared_norm(pass);
    }
    own = detail::finish_squared_norm(pass);
  });
  // MPI does not promise that an Allreduce rounds alike on all ranks.
  ranks.call(MPI_Reduce(&own, &sum, 1, MPI_DOUBLE, MPI_SUM, 0, comm));
  ranks.broadcast(&sum, 1, 0);
  return sum;
}

/// clip_grad_norm by the norm of the whole model, so that every rank clips alike, or every rank throws.
inline double clip_grad_norm(Module& module, double max_norm, MPI_Comm comm, const Context& context = {}) {
  const double norm = std::sqrt(squared_grad_norm(module, comm, context));
  const detail::Ranks ranks("clip_grad_norm", comm);
  ranks.together([&] { detail::check_max_norm({"clip_grad_norm"}, max_norm); }, detail::Signature(max_norm));
  return detail::clip_to(module, norm, max_norm, context);
}

}  // namespace trainkern
