// Right as it stands. Each macro adds one mistake that the compiler must catch.

#include <trainkern/dropout.hpp>
#include <trainkern/tracking.hpp>
#include <utility>

using trainkern::Matrix;

struct Layer : trainkern::Module {
  Layer(int /*units*/, trainkern::SeedGenerator /*seeds*/) {}
};

void use(Eigen::MatrixXf& column_major, const Matrix<float>& constant, trainkern::SeedGenerator& seeds) {
  [[maybe_unused]] const trainkern::MatrixView<float> samples(column_major.transpose());
  [[maybe_unused]] const trainkern::MatrixView<const float> view(constant);
  [[maybe_unused]] const trainkern::SeedGenerator moved(std::move(seeds));
  trainkern::Module model;
  const trainkern::Tracked<Layer> layer(model, "layer", 4, moved.fork("layer"));
#if defined(COLUMN_MAJOR)
  [[maybe_unused]] const trainkern::MatrixView<float> wrong(column_major);
#elif defined(TEMPORARY_VIEW)
  [[maybe_unused]] const trainkern::MatrixView<const float> wrong(Matrix<float>(2, 2));
#elif defined(TEMPORARY_OUTPUT)
  trainkern::dropout(constant, Matrix<float>(2, 2), {});
#elif defined(CONST_OUTPUT)
  trainkern::dropout(constant, constant, {});
#elif defined(COPIED_SEEDS)
  [[maybe_unused]] const trainkern::SeedGenerator wrong(moved);
#elif defined(NO_GENERATOR)
  const trainkern::Tracked<Layer> wrong(model, "wrong", 4);
#elif defined(SHARED_GENERATOR)
  trainkern::TrackedVector<Layer>(model, "wrong").resize(2, 4, seeds);
#endif
}
