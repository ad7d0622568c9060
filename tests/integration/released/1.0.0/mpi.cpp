#include <cstdint>
#include <trainkern/mpi.hpp>
#include <vector>

#include "own_names.hpp"

// All that the header gave.
namespace given {
using trainkern::Activation, trainkern::Adam, trainkern::AdamOptions, trainkern::Backend, trainkern::BiasCorrection,
    trainkern::Bidirectional, trainkern::Compute, trainkern::Context, trainkern::DoNotTrack, trainkern::Dropout,
    trainkern::DropoutMask, trainkern::EpsilonMode, trainkern::Error, trainkern::Executor, trainkern::Gru,
    trainkern::GruCell, trainkern::HashEmbedding, trainkern::HashEmbeddingLayer, trainkern::HashEmbeddingOptions,
    trainkern::HashRows, trainkern::Index, trainkern::Isa, trainkern::LazyAdam, trainkern::LazyAdamStep,
    trainkern::LoadOptions, trainkern::Lstm, trainkern::LstmCell, trainkern::MatmulOptions, trainkern::Matrix,
    trainkern::MatrixView, trainkern::Merge, trainkern::Metadata, trainkern::Module, trainkern::PaddedOutput,
    trainkern::Parameter, trainkern::PoolOptions, trainkern::Pooling, trainkern::RandomKey,
    trainkern::RecurrentBackward, trainkern::RecurrentForward, trainkern::RecurrentOptions, trainkern::RnnBackward,
    trainkern::RnnDropout, trainkern::RnnForward, trainkern::RnnMaskCache, trainkern::RnnOptions, trainkern::RnnTape,
    trainkern::RnnWeights, trainkern::SaveOptions, trainkern::Saved, trainkern::SeedGenerator, trainkern::SequenceView,
    trainkern::Shape, trainkern::ShardedEmbedding, trainkern::SparseGradient, trainkern::Stacked,
    trainkern::StateReader, trainkern::StateWriter, trainkern::StoreOptions, trainkern::StoredTensor,
    trainkern::TaskRef, trainkern::Trackable, trainkern::Tracked, trainkern::TrackedMap, trainkern::TrackedSet,
    trainkern::TrackedVector, trainkern::Tracker, trainkern::VectorView, trainkern::Workspace, trainkern::any_size,
    trainkern::average_grads, trainkern::batch_major, trainkern::best_isa, trainkern::broadcast_parameters,
    trainkern::clip_grad_norm, trainkern::flatten, trainkern::gather, trainkern::gather_backward,
    trainkern::glorot_uniform, trainkern::lazy_adam_step, trainkern::load, trainkern::load_sharded,
    trainkern::load_torch, trainkern::matmul, trainkern::orthogonal, trainkern::pooled_lookup,
    trainkern::pooled_lookup_backward, trainkern::read_metadata, trainkern::rebuild, trainkern::run_together,
    trainkern::save, trainkern::save_sharded, trainkern::save_torch, trainkern::scale_grads,
    trainkern::squared_grad_norm, trainkern::sum_grads, trainkern::supported, trainkern::time_major,
    trainkern::zero_grads;
}

int main() {
  MPI_Init(nullptr, nullptr);
  Module model;
  Tracked<ShardedEmbedding<float>> users(model, "users", MPI_COMM_WORLD, 1);
  Parameter<float> bias(model, "bias", 1);
  const std::vector<std::int64_t> keys{5};
  const Matrix<float> d_out = Matrix<float>::Constant(1, 1, 3);
  users->backward(keys, d_out);
  bias.grad()(0, 0) = 4;
  average_grads(model, MPI_COMM_WORLD);
  const double norm = clip_grad_norm(model, 1, MPI_COMM_WORLD);
  MPI_Finalize();
  return norm == 5 ? 0 : 1;
}
