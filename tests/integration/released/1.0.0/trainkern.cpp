#include <trainkern/trainkern.hpp>

#include "own_names.hpp"

// All that the header gave.
namespace given {
using trainkern::Activation, trainkern::Adam, trainkern::AdamOptions, trainkern::Backend, trainkern::BiasCorrection,
    trainkern::Bidirectional, trainkern::Compute, trainkern::Context, trainkern::DoNotTrack, trainkern::Dropout,
    trainkern::DropoutMask, trainkern::Embedding, trainkern::EpsilonMode, trainkern::Error, trainkern::Executor,
    trainkern::Gru, trainkern::GruCell, trainkern::HashEmbedding, trainkern::HashEmbeddingLayer,
    trainkern::HashEmbeddingOptions, trainkern::HashRows, trainkern::Index, trainkern::Isa, trainkern::LazyAdam,
    trainkern::LazyAdamStep, trainkern::LoadOptions, trainkern::Lstm, trainkern::LstmCell, trainkern::MatmulOptions,
    trainkern::Matrix, trainkern::MatrixView, trainkern::Merge, trainkern::Module, trainkern::PaddedOutput,
    trainkern::Parameter, trainkern::PoolOptions, trainkern::Pooling, trainkern::RandomKey,
    trainkern::RecurrentBackward, trainkern::RecurrentForward, trainkern::RecurrentOptions, trainkern::RnnBackward,
    trainkern::RnnDropout, trainkern::RnnForward, trainkern::RnnMaskCache, trainkern::RnnOptions, trainkern::RnnTape,
    trainkern::RnnWeights, trainkern::Saved, trainkern::SeedGenerator, trainkern::SequenceView, trainkern::Shape,
    trainkern::SparseGradient, trainkern::Stacked, trainkern::StateReader, trainkern::StateWriter,
    trainkern::StoreOptions, trainkern::StoredTensor, trainkern::TaskRef, trainkern::Trackable, trainkern::Tracked,
    trainkern::TrackedMap, trainkern::TrackedSet, trainkern::TrackedVector, trainkern::Tracker, trainkern::VectorView,
    trainkern::Workspace, trainkern::any_size, trainkern::batch_major, trainkern::best_isa, trainkern::bias_dropout_add,
    trainkern::bias_dropout_add_backward, trainkern::clip_grad_norm, trainkern::dropout, trainkern::dropout_add,
    trainkern::flatten, trainkern::gather, trainkern::gather_backward, trainkern::glorot_uniform,
    trainkern::lazy_adam_step, trainkern::matmul, trainkern::orthogonal, trainkern::pooled_lookup,
    trainkern::pooled_lookup_backward, trainkern::rebuild, trainkern::scale_grads, trainkern::squared_grad_norm,
    trainkern::supported, trainkern::time_major, trainkern::zero_grads;
}

int main() {
  const Matrix<float> x = Matrix<float>::Random(40, 8);
  Matrix<float> y(40, 16), error;
  Lstm<float> lstm(8, 16, SeedGenerator(1), {.dropout = 0.1, .recurrent_dropout = 0.1});
  Adam adam(lstm, {.learning_rate = 0.01});
  for (int update = 0; update <= 40; ++update) {
    lstm.forward({.x = time_major(x, 4), .y = time_major(y, 4)});
    error = y.array() - 0.5F;
    zero_grads(lstm);
    lstm.backward({.d_y = time_major(error, 4)});
    adam.step();
  }
  return error.squaredNorm() < 20 ? 0 : 1;
}
