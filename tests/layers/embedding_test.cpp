#include <filesystem>
#include <set>
#include <vector>

#include "optim/models.hpp"
#include "support/scratch_path.hpp"
#include "trainkern/checkpoint.hpp"

namespace trainkern::test {
namespace {

TEST(Embedding, StartsAsKerasDoes) {
  const Embedding<double> layer(1001, 31, SeedGenerator(1));
  const auto weights = layer.embeddings.value().eigen();
  EXPECT_LE(weights.cwiseAbs().maxCoeff(), 0.05);
  EXPECT_NEAR(weights.mean(), 0, 1e-3);
  EXPECT_NEAR(weights.cwiseAbs().mean(), 0.025, 5e-4);
  EXPECT_EQ(weights, Embedding<double>(1001, 31, SeedGenerator(1)).embeddings.value().eigen());
  EXPECT_NE(weights, Embedding<double>(1001, 31, SeedGenerator(2)).embeddings.value().eigen());
}

TEST(Embedding, LooksUpRowsAndCollectsASparseGradient) {
  Embedding<float> layer(5, 1, SeedGenerator(1));
  const std::vector ids{3, -1, 3};
  Matrix<float> out = nans(3, 1);
  layer.forward(ids, out);
  const float row = layer.embeddings.value()(3, 0);
  EXPECT_TRUE(same_bits(out, column_of({row, 0.F, row})));
  layer.backward(ids, column_of({1.F, 2.F, 4.F}));
  EXPECT_REFUSED("ids[0] is 5", layer.backward(Keys{5}, column_of({1.F})));
  EXPECT_TRUE(same_bits(layer.embeddings.sparse_grad().values(), column_of({5.F})));
}

TEST(HashEmbeddingLayer, OnlyTrainingInsertsKeys) {
  HashEmbeddingLayer<float> layer(1);
  Matrix<float> out(1, 1);
  layer.lookup(Keys{1}, out);
  layer.forward(Keys{2}, out);
  EXPECT_EQ(sorted_keys(layer.table()), Keys{2});
}

TEST(HashEmbeddingLayer, AStepSkipsEvictedKeys) {
  HashEmbeddingLayer<float> layer(1, {.initial_range = 0});
  Matrix<float> out(2, 1);
  layer.forward(Keys{1, 2}, out);
  layer.backward(Keys{1, 2}, column_of({1.F, 1.F}));
  layer.table().erase(2);
  layer.table().find_or_insert(3);
  Adam(layer, {.learning_rate = 1}).step();
  layer.lookup(Keys{1, 3}, out);
  EXPECT_TRUE(close(out, column_of({-1.F, 0.F}), 1e-6));
}

/// It touches its tables before it is part of a model.
struct Tower : Module {
  Tower() { second->table().reserve(10); }
  Tracked<HashEmbeddingLayer<float>> first{*this, "first", 1}, second{*this, "second", 1};
};

struct Towers : Module {
  Tracked<Tower> left{*this, "left", std::in_place}, right{*this, "right", std::in_place};
  TrackedVector<HashEmbeddingLayer<float>> more{*this, "more"};

  /// Of one key, in the order of the walk.
  std::vector<float> initial_weights(std::int64_t key, bool backwards) {
    std::vector<HashEmbeddingLayer<float>*> layers{&*left->first, &*left->second, &*right->first, &*right->second};
    for (auto& layer : more) layers.push_back(&layer);
    std::vector<float> weights(layers.size());
    for (std::size_t turn = 0; turn < layers.size(); ++turn) {
      const std::size_t i = backwards ? layers.size() - 1 - turn : turn;
      layers[i]->forward(Keys{key}, MatrixView<float>(&weights[i], 1, 1));
    }
    return weights;
  }
};

TEST(HashEmbeddingLayer, WithoutASeedItDiffersFromEveryOtherTableOfItsModel) {
  Towers model, twin;
  EXPECT_EQ(model.initial_weights(7, false), twin.initial_weights(7, true)) << "whichever is called first";
  model.more.emplace_back(1);
  model.more.emplace_back(1, HashEmbeddingOptions{.seed = 5});
  model.left->second->table().set_options({.max_rows = 10});
  const std::vector<float> weights = model.initial_weights(8, false);
  EXPECT_EQ(std::set(weights.begin(), weights.end()).size(), 6U);
  HashEmbedding<float> alone(1);
  EXPECT_EQ(weights[0], alone.weights(alone.find_or_insert(8))[0]) << "the first has the seed 0";
}

TEST(HashEmbeddingLayer, TheSeedsThatWereChosenResume) {
  const auto path = scratch_path();
  for (const bool used_before_the_save : {false, true}) {
    Towers model, resumed;
    if (used_before_the_save) model.initial_weights(7, false);
    save(path, model);
    load(path, resumed);
    EXPECT_EQ(resumed.initial_weights(8, true), model.initial_weights(8, false));
  }
  std::filesystem::remove(path);
}

}  // namespace
}  // namespace trainkern::test
