#include <limits>
#include <string>

#include "checkpoint/snapshot.hpp"
#include "models.hpp"

namespace trainkern::test {
namespace {

TEST(Groups, PatternsAreGlobs) {
  using detail::matches_glob;
  EXPECT_TRUE(matches_glob("*", ""));
  EXPECT_TRUE(matches_glob("*bias", "layers.0.recurrent_bias"));
  EXPECT_TRUE(matches_glob("*.0.*l", "layers.0.0.kernel"));
  EXPECT_TRUE(matches_glob("layers.?.bias", "layers.7.bias"));
  EXPECT_TRUE(matches_glob("layers.[0-2x].*", "layers.1.bias"));
  EXPECT_TRUE(matches_glob("layers.[!0].*", "layers.1.bias"));
  EXPECT_TRUE(matches_glob("a[b", "a[b"));
  EXPECT_FALSE(matches_glob("", "bias"));
  EXPECT_FALSE(matches_glob("bias", "head.bias"));
  EXPECT_FALSE(matches_glob("*bias", "bias.kernel"));
  EXPECT_FALSE(matches_glob("layers.?.bias", "layers.10.bias"));
  EXPECT_FALSE(matches_glob("layers.[0-2].*", "layers.3.bias"));
  EXPECT_FALSE(matches_glob("*a*a*a*a*a*a*a*a*a*a*b", std::string(1000, 'a')));
  EXPECT_TRUE(matches_glob(detail::glob_for("a*[?]"), "a*[?]"));
  EXPECT_FALSE(matches_glob(detail::glob_for("a*"), "ab"));
}

struct Layers : Module {
  TrackedVector<DenseModel> layers{*this, "layers"};

  /// How far one step on a gradient of 1 moves each layer from zero.
  std::vector<float> step_sizes(Sgd& sgd) {
    clear_grads(*this);
    for (DenseModel& layer : layers) {
      layer.weights.edit()(0, 0) = 0;
      layer.weights.edit_grad()(0, 0) = 1;
    }
    sgd.step();
    std::vector<float> sizes;
    for (const DenseModel& layer : layers) sizes.push_back(-layer.weights.value()(0, 0));
    return sizes;
  }
};

TEST(Groups, TheLastMatchWinsAndFollowsTheLearningRateAndTheModel) {
  Layers model;
  model.layers.resize(3, 1, 1);
  Sgd sgd(model, {.learning_rate = 1});
  sgd.set_group("layers.[!0].*", {.learning_rate_scale = 2});
  sgd.set_group("layers.2.*", {.learning_rate_scale = 1});
  EXPECT_EQ(model.step_sizes(sgd), (std::vector<float>{1, 2, 1}));
  sgd.set_learning_rate(0.5);
  model.layers.emplace_back(1, 1);
  EXPECT_EQ(model.step_sizes(sgd), (std::vector<float>{0.5, 1, 0.5, 1}));
  sgd.set_group("layers.[!0].*", {.learning_rate_scale = 4});
  EXPECT_EQ(model.step_sizes(sgd), (std::vector<float>{0.5, 2, 2, 2}));
}

TEST(Groups, TheyCombineOptionByOption) {
  struct Head : Module {
    Parameter<float> kernel{*this, "kernel", 1}, bias{*this, "bias", 1};
  };
  for (const bool bias_first : {true, false}) {
    Module model;
    Tracked<Head> head(model, "head", std::in_place);
    Sgd sgd(model, {.learning_rate = 0.25, .weight_decay = 1});
    if (bias_first) sgd.set_group("*bias", {.weight_decay = 0});
    sgd.set_group("head.*", {.learning_rate_scale = 2});
    if (!bias_first) sgd.set_group("*bias", {.weight_decay = 0});
    for (Parameter<float>* parameter : {&head->kernel, &head->bias}) {
      parameter->edit()(0, 0) = 4;
      parameter->edit_grad()(0, 0) = 1;
    }
    sgd.step();
    EXPECT_EQ(head->kernel.value()(0, 0), 1.5);
    EXPECT_EQ(head->bias.value()(0, 0), 3.5);
  }
}

TEST(Groups, AHashTableHasAGroupByItsPath) {
  TablesModel model;
  Adam adam(model, {.learning_rate = 0.5, .weight_decay = 0.25});
  adam.set_group("users", {.learning_rate_scale = 0.5, .weight_decay = 0});
  HashEmbedding<float> alone(2, {.learning_rate = 0.25});
  alone.find_or_insert(-1);
  model.backward();
  adam.step();
  alone.step(model.users->gradient());
  EXPECT_TRUE(same_tables(model.users->table(), alone));
  EXPECT_NEAR(model.bias.value()(0, 1), -0.5, 1e-6);
}

TEST(Groups, ABadGroupOrARateThatItTakesOutOfRangeChangesNothing) {
  TablesModel model;
  Adam adam(model, {.learning_rate = 1});
  adam.set_group("users", {.learning_rate_scale = 8});
  const Snapshot before = snapshot(model, &adam);
  EXPECT_REFUSED("Adam::set_group: the pattern \"*.bias\" matches the path of no weight", adam.set_group("*.bias", {}));
  EXPECT_REFUSED("in the group bias: learning_rate_scale is -1", adam.set_group("bias", {.learning_rate_scale = -1}));
  EXPECT_REFUSED("weight_decay is nan",
                 adam.set_group("users", {.weight_decay = std::numeric_limits<double>::quiet_NaN()}));
  EXPECT_REFUSED("Adam::set_learning_rate: in the group users: learning_rate is 16", adam.set_learning_rate(2));
  EXPECT_EQ(snapshot(model, &adam), before);
}

TEST(Groups, ChangingOneAtEveryStepAllocatesNothing) {
  TablesModel model;
  Adam adam(model);
  model.backward();
  const auto step = [&] {
    adam.set_group("words.embeddings*", {.learning_rate_scale = 2});
    adam.set_group("bias", {.weight_decay = 0});
    adam.step();
  };
  EXPECT_EQ(allocations_when_warm(step), 0);
}

}  // namespace
}  // namespace trainkern::test
