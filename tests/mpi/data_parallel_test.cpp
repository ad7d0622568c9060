#include <cmath>
#include <limits>

#include "team.hpp"

namespace trainkern::test {
namespace {

/// More than one message, with a cut in the middle of a parameter.
struct LargeModel : MixedModel {
  using MixedModel::MixedModel;
  Parameter<float> large{*this, "large", 1100, 1001};
  Parameter<float> after{*this, "after", 2};
};

TEST(DataParallel, BroadcastGivesAllTheRootsParameters) {
  const Team team;
  LargeModel model(team.comm);
  const auto values = [](int rank, const auto& parameter) {
    using T = typename std::remove_cvref_t<decltype(parameter)>::Scalar;
    return Random(static_cast<std::uint64_t>(rank)).matrix<T>(parameter.rows(), parameter.cols());
  };
  model.for_each_parameter([&](auto& parameter) { parameter.edit().eigen() = values(team.rank, parameter); });
  const std::uint64_t version = model.weights.version();
  broadcast_parameters(model, team.comm, team.size - 1);
  model.for_each_parameter(
      [&](const auto& parameter) { EXPECT_TRUE(same_bits(parameter.value(), values(team.size - 1, parameter))); });
  EXPECT_GT(model.weights.version(), version);
  EXPECT_REFUSED("root is -1", broadcast_parameters(model, team.comm, -1));
}

TEST(DataParallel, GradientsThatARankLacksCountAsZero) {
  const Team team;
  LargeModel model(team.comm);
  const auto large = Random(1).matrix(1100, 1001);
  model.large.edit_grad().eigen() = large * static_cast<float>(team.rank + 1);
  model.after.edit_grad()(0, 1) = 3;
  model.weights.edit_grad()(0, 0) = static_cast<float>(team.rank);
  model.weights.set_trainable(false);
  if (team.last()) model.precise.edit_grad()(0, 4) = 8;
  if (team.rank != 1) model.replicated->backward(Keys{9, team.rank}, Matrix<float>(Matrix<float>::Ones(2, 2)));

  average_grads(model, team.comm);
  const auto size = static_cast<float>(team.size);
  EXPECT_TRUE(close(model.large.grad(), Matrix<float>(large * (size + 1) / 2), 1e-6));
  EXPECT_FLOAT_EQ(model.after.grad()(0, 1), 3);
  EXPECT_DOUBLE_EQ(model.precise.grad()(0, 4), 8.0 / team.size);
  EXPECT_EQ(model.weights.grad()(0, 0), team.rank);
  EXPECT_FALSE(model.narrow.has_grad());
  const auto& rows = model.replicated->embeddings.sparse_grad();
  const int senders = std::max(1, team.size - 1);
  EXPECT_EQ(rows.size(), 1 + senders);
  EXPECT_EQ(rows.ids()[0], 9);
  EXPECT_FLOAT_EQ(rows.values()(0, 1), static_cast<float>(senders) / size);

  sum_grads(model, team.comm);
  EXPECT_FLOAT_EQ(model.after.grad()(0, 1), 3 * size);
}

TEST(DataParallel, AWeightStepsOnAllRanksOrOnNone) {
  const Team team;
  MixedModel model(team.comm);
  Adam adam(model);
  clear_grads(model);
  if (team.last()) {
    model.precise.edit_grad()(0, 0) = 0;
    model.replicated->backward(Keys{}, Matrix<float>(0, 2));
    EXPECT_EQ(model.weights.grad()(0, 0) + model.replicated->embeddings.grad()(0, 0), 0);  // only read
  }
  average_grads(model, team.comm);
  adam.step();
  EXPECT_EQ(adam.step_count(model.precise), 1);
  EXPECT_EQ(adam.step_count(model.replicated->embeddings), 1);
  EXPECT_EQ(adam.step_count(model.weights), 0);
  EXPECT_FALSE(model.replicated->embeddings.has_grad());
}

TEST(DataParallel, TheNormCountsDensePartsOnceAndEveryShard) {
  const Team team;
  MixedModel model(team.comm);
  model.weights.edit_grad()(0, 0) = 3;
  Keys keys;
  for (int key = team.rank; key < 16; key += team.size) keys.push_back(key);
  Matrix<float> grads = Matrix<float>::Zero(std::ssize(keys), 3);
  grads.col(0).setOnes();
  model.sharded->backward(keys, grads);
  EXPECT_EQ(clip_grad_norm(model, 2.5, team.comm), 5);
  EXPECT_EQ(model.weights.grad()(0, 0), 1.5);
  EXPECT_EQ(squared_grad_norm(model, team.comm), 6.25);

  if (team.last()) grads(0, 0) = std::numeric_limits<float>::infinity();
  model.sharded->backward(keys, grads);
  EXPECT_REFUSED("norm is inf", clip_grad_norm(model, 1, team.comm));
  EXPECT_EQ(model.weights.grad()(0, 0), 1.5);
}

TEST(DataParallel, ModelsThatWouldDriftApartAreRefused) {
  const Team team;
  HashEmbeddingLayer<float> local(1);
  EXPECT_REFUSED("make it a ShardedEmbedding", average_grads(local, team.comm));
  if (team.size == 1) return;
  MixedModel model(team.comm);
  EXPECT_REFUSED("the ranks differ", clip_grad_norm(model, team.rank, team.comm));
  model.weights.set_trainable(team.last());
  EXPECT_REFUSED("the ranks differ", average_grads(model, team.comm));
}

TEST(DataParallel, AFailureOfTheCallersOwnReachesAllRanks) {
  const Team team;
  EXPECT_REFUSED("no such file" + team.on_last(), run_together(team.comm, [&] {
                   if (team.last()) throw std::runtime_error("no such file");
                 }));
}

}  // namespace
}  // namespace trainkern::test
