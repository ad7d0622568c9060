#include <cmath>
#include <limits>

#include "models.hpp"

namespace trainkern::test {
namespace {

TEST(Clipping, TheNormCoversEveryKindOfGradientAfterMerging) {
  TablesModel model;
  EXPECT_EQ(clip_grad_norm(model, 0), 0);
  model.backward();
  EXPECT_EQ(clip_grad_norm(model, 20), 13);
  EXPECT_EQ(clip_grad_norm(model, 6.5), 13);
  EXPECT_EQ(squared_grad_norm(model), 6.5 * 6.5);
  model.bias.set_trainable(false);
  scale_grads(model, 2);
  EXPECT_EQ(squared_grad_norm(model), 25);
  zero_grads(model);
  model.bias.set_trainable(true);
  EXPECT_EQ(squared_grad_norm(model), 0);
}

TEST(Clipping, TheGradientsOfATiedEmbeddingAreSummedFirst) {
  TiedModel model;
  model.output.edit_grad().eigen() << 3, 1, 5;
  model.input->backward(Keys{1, 2}, column_of({3.F, -5.F}));
  EXPECT_EQ(squared_grad_norm(model), 25);
}

TEST(Clipping, ByValueHoldsTheSumOfEachElementsGradients) {
  TablesModel model;
  model.backward();
  model.bias.edit_grad()(0, 0) = -12;
  model.bias.edit_grad()(0, 2) = std::numeric_limits<double>::quiet_NaN();
  clip_grad_value(model, 2.5);
  EXPECT_EQ(model.bias.grad()(0, 0), -2.5);
  EXPECT_EQ(model.bias.grad()(0, 1), 2.5);
  EXPECT_TRUE(std::isnan(model.bias.grad()(0, 2)));
  EXPECT_EQ(model.words->embeddings.grad_norm(), 2.5);
  EXPECT_EQ(model.users->gradient().norm(), 2.5);

  TiedModel tied;
  tied.output.edit_grad().eigen() << 1, 9, 3;
  tied.input->backward(Keys{1, 2}, column_of({-7.F, 3.F}));
  clip_grad_value(tied, 4);
  EXPECT_EQ(squared_grad_norm(tied), 1 + 4 + 16);
}

TEST(Clipping, ByValueChangesNothingOnABadLimitOrId) {
  TablesModel model;
  model.backward();
  EXPECT_REFUSED("limit is -1", clip_grad_value(model, -1));
  model.words->embeddings.sparse_grad().accumulate(Keys{6}, Matrix<float>(Matrix<float>::Ones(1, 2)));
  EXPECT_REFUSED("clip_grad_value: the gradient of words.embeddings has the id 6", clip_grad_value(model, 1));
  EXPECT_EQ(model.bias.grad_norm(), 12);
}

TEST(Clipping, LargeFloatsDoNotOverflowTheNorm) {
  DenseModel model(1, 25);
  model.weights.edit_grad().eigen().setConstant(1e30F);
  EXPECT_NEAR(clip_grad_norm(model, 5), 5e30, 1e24);
  EXPECT_FLOAT_EQ(model.weights.grad()(0, 24), 1);
}

TEST(Clipping, ANormThatIsNotFiniteChangesNothing) {
  constexpr double nan = std::numeric_limits<double>::quiet_NaN();
  for (const double bad : {nan, std::numeric_limits<double>::infinity()}) {
    TablesModel model;
    model.backward();
    EXPECT_REFUSED("max_norm is nan", clip_grad_norm(model, nan));
    EXPECT_REFUSED("factor is", scale_grads(model, bad));
    model.bias.edit_grad()(0, 0) = bad;
    EXPECT_REFUSED("must be finite", clip_grad_norm(model, 1));
    EXPECT_EQ(model.users->gradient().norm(), 4);
  }
}

}  // namespace
}  // namespace trainkern::test
