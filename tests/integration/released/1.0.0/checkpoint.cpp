#include <filesystem>
#include <functional>
#include <trainkern/checkpoint.hpp>

#include "own_names.hpp"

// All that the header gave.
namespace given {
using trainkern::Activation, trainkern::Adam, trainkern::AdamOptions, trainkern::Backend, trainkern::BiasCorrection,
    trainkern::Bidirectional, trainkern::Compute, trainkern::Context, trainkern::DoNotTrack, trainkern::Dropout,
    trainkern::DropoutMask, trainkern::EpsilonMode, trainkern::Error, trainkern::Executor, trainkern::Gru,
    trainkern::GruCell, trainkern::Index, trainkern::Isa, trainkern::LazyAdam, trainkern::LazyAdamStep,
    trainkern::LoadOptions, trainkern::Lstm, trainkern::LstmCell, trainkern::MatmulOptions, trainkern::Matrix,
    trainkern::MatrixView, trainkern::Merge, trainkern::Metadata, trainkern::Module, trainkern::PaddedOutput,
    trainkern::Parameter, trainkern::RandomKey, trainkern::RecurrentBackward, trainkern::RecurrentForward,
    trainkern::RecurrentOptions, trainkern::RnnBackward, trainkern::RnnDropout, trainkern::RnnForward,
    trainkern::RnnMaskCache, trainkern::RnnOptions, trainkern::RnnTape, trainkern::RnnWeights, trainkern::SaveOptions,
    trainkern::Saved, trainkern::SeedGenerator, trainkern::SequenceView, trainkern::Shape, trainkern::SparseGradient,
    trainkern::Stacked, trainkern::StateReader, trainkern::StateWriter, trainkern::StoreOptions,
    trainkern::StoredTensor, trainkern::TaskRef, trainkern::Trackable, trainkern::Tracked, trainkern::TrackedMap,
    trainkern::TrackedSet, trainkern::TrackedVector, trainkern::Tracker, trainkern::VectorView, trainkern::Workspace,
    trainkern::any_size, trainkern::batch_major, trainkern::best_isa, trainkern::flatten, trainkern::glorot_uniform,
    trainkern::lazy_adam_step, trainkern::load, trainkern::load_torch, trainkern::matmul, trainkern::orthogonal,
    trainkern::read_metadata, trainkern::rebuild, trainkern::save, trainkern::save_torch, trainkern::supported,
    trainkern::time_major;
}

int main() {
  const std::filesystem::path file = "released-checkpoint.safetensors";
  Module model;
  Parameter<float> weights(model, "weights", 1);
  Adam adam(model);
  weights.grad()(0, 0) = 1;
  adam.step();
  const std::function<void(const std::filesystem::path&, const Module&, const Adam*, const SaveOptions&)> write = save;
  write(file, model, &adam, {{{"epoch", "1"}}});
  adam.step();
  load(file, model, nullptr, LoadOptions{true, "", false, nullptr});
  load(file, model, &adam);
  const bool right = adam.step_count(weights) == 1 && read_metadata(file).at("epoch") == "1";
  std::filesystem::remove(file);
  return right ? 0 : 1;
}
