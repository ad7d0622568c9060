#include <trainkern/tracking.hpp>
#include <utility>

#include "own_names.hpp"

// All that the header gave.
namespace given {
using trainkern::Compute, trainkern::DoNotTrack, trainkern::Error, trainkern::Index, trainkern::LoadOptions,
    trainkern::Matrix, trainkern::MatrixView, trainkern::Module, trainkern::Parameter, trainkern::Saved,
    trainkern::SequenceView, trainkern::Shape, trainkern::SparseGradient, trainkern::StateReader,
    trainkern::StateWriter, trainkern::StoreOptions, trainkern::StoredTensor, trainkern::Trackable, trainkern::Tracked,
    trainkern::TrackedMap, trainkern::TrackedSet, trainkern::TrackedVector, trainkern::Tracker, trainkern::VectorView,
    trainkern::any_size, trainkern::batch_major, trainkern::flatten, trainkern::rebuild, trainkern::time_major;
}

/// A name of the library's that this header does not give.
struct Context {};

struct Block : Module {
  Parameter<float> scale{*this, "scale", 4};
  Saved<int> epoch{*this, "epoch", 3};
  TrackedVector<Block> children{*this, "children"};
  Context context;
  bool training = false;

  void save_state(StateWriter& writer) const override { writer.write_value("training", training); }
  void load_state(StateReader& reader) override { reader.read_value("training", training); }
};

int main() {
  Block model;
  Module& owner = model;
  const Tracked<Block> late(owner, "late", std::in_place);
  model.children.emplace_back().scale.tie(model.scale);
  model.lock();
  model.scale.edit().eigen().setOnes();
  Eigen::Map<Matrix<float>, Eigen::Unaligned, Eigen::OuterStride<>> gradient = model.scale.grad().eigen();
  gradient += model.scale.edit().eigen() * 2;
  return model.named_parameters<float>().size() == 2 && late->locked() && gradient.sum() == 8 ? 0 : 1;
}
