#include <trainkern/layers.hpp>
#include <vector>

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
    trainkern::Workspace, trainkern::any_size, trainkern::batch_major, trainkern::best_isa, trainkern::clip_grad_norm,
    trainkern::flatten, trainkern::gather, trainkern::gather_backward, trainkern::glorot_uniform,
    trainkern::lazy_adam_step, trainkern::matmul, trainkern::orthogonal, trainkern::pooled_lookup,
    trainkern::pooled_lookup_backward, trainkern::rebuild, trainkern::scale_grads, trainkern::squared_grad_norm,
    trainkern::supported, trainkern::time_major, trainkern::zero_grads;
}

struct Model : Module {
  Tracked<Embedding<float>> words{*this, "words", 4, 2, SeedGenerator(1)};
  Tracked<HashEmbeddingLayer<float>> users{*this, "users", 2};
  Tracked<Stacked<Bidirectional<Gru<float>>>> rnn{*this, "rnn", 2, 2, 1, SeedGenerator(2)};
};

int main() {
  Model model;
  std::vector<Adam> optimizers{Adam(model, {0.01})};
  const std::vector<int> ids{3, 1};
  Matrix<float> x(2, 2), last(1, 2), d_x(2, 2);
  Stacked<Bidirectional<Gru<float>>>::Tape tape;
  Context context;
  model.words->forward(ids, x);
  model.rnn->forward({time_major(x, 1), {}, last}, tape, context);
  zero_grads(model);
  model.rnn->backward({.d_last = last, .d_x = time_major(d_x, 1)}, tape);
  model.words->backward(ids, d_x);
  const double norm = clip_grad_norm(model, 1);
  optimizers[0].step<>(context);
  return norm > 0 && optimizers[0].step_count(model.words->embeddings) == 1 && model.users->table().step_count() == 1
             ? 0
             : 1;
}
