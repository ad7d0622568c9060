#include "optim/models.hpp"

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

TEST(HashEmbeddingLayer, ItsOwnStepUsesTheGradientUpAndSkipsEvictedKeys) {
  HashEmbeddingLayer<float> layer(1, {.initial_range = 0, .learning_rate = 1});
  Matrix<float> out(2, 1);
  layer.forward(Keys{1, 2}, out);
  layer.backward(Keys{1, 2}, column_of({1.F, 1.F}));
  layer.table().erase(2);
  layer.table().find_or_insert(3);
  layer.step();
  layer.step();
  layer.lookup(Keys{1, 3}, out);
  EXPECT_TRUE(close(out, column_of({-1.F, 0.F}), 1e-6));
}

}  // namespace
}  // namespace trainkern::test
