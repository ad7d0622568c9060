#include <cmath>
#include <numeric>

#include "bags.hpp"
#include "support/all_or_nothing.hpp"
#include "support/contexts.hpp"
#include "support/errors.hpp"
#include "support/padded.hpp"

namespace trainkern::test {
namespace {

ISA_SUITE(BagsLayer);

/// The layer steps twice: on its gradient as it came, and on one that a norm has merged.
template <class T, class Options>
void expect_the_bits_of_the_kernel(Random& random, const Options& options, const Context& context) {
  Shapes shapes;
  for (Index t = random.between(1, 4); t > 0; --t)
    shapes.push_back({.rows = random.between(1, 40), .cols = random.pick<Index>({1, 3, 16, 17, 85})});
  const BagOptions pooling{random.pick({Pooling::sum, Pooling::mean, Pooling::max}), random.between(-1, 0)};
  const bool weighted = pooling.pooling == Pooling::sum && random.chance(0.5);
  EmbeddingBags<T, Options> kernel(shapes, SeedGenerator(1), options);
  EmbeddingBagsLayer<T> fused(shapes, SeedGenerator(1), pooling), merged(shapes, SeedGenerator(1), pooling);
  ModuleOptimizer<Options> of_fused(fused, options), of_merged(merged, options);
  for (int step = 0; step < 3; ++step) {
    const BagBatch batch(random, shapes, random.between(0, 400), 5);
    std::vector<float> expected(batch.ids.size()), d_weights = expected;
    PoolOptions<float> pool{.pooling = pooling.pooling, .padding_row = pooling.padding_row};
    BagWeights<float> weights;
    if (weighted) {
      weights = BagWeights<float>{.weights = batch.weights, .d_weights = d_weights};
      pool.weights = batch.weights;
      pool.d_weights = expected;
    }
    kernel.step(batch.ids, batch.offsets, batch.d_out, pool, {.isa = context.isa});
    for (EmbeddingBagsLayer<T>* layer : {&fused, &merged}) {
      Padded<float> d_out(batch.d_out);
      clear_grads(*layer);
      layer->backward(batch.ids, batch.offsets, d_out.view(), weights, context);
      d_out.view().eigen().setConstant(NAN);
      EXPECT_EQ(d_weights, expected);
    }
    EXPECT_GE(squared_grad_norm(merged), 0);
    of_fused.step(context);
    of_merged.step(context);
  }
  for (Index t = 0; t < kernel.tables(); ++t) {
    EXPECT_TRUE(same_bits(fused.table(t).value(), kernel.table(t)));
    EXPECT_TRUE(same_bits(merged.table(t).value(), kernel.table(t)));
  }
}

TEST_P(BagsLayer, BackwardAndAnOptimizerHaveTheBitsOfTheKernelsStep) {
  Random random(1);
  ThreadExecutor threads(3);
  for (int trial = 0; trial < 12; ++trial) {
    const Context on = context(trial % 2 == 0 ? &threads : nullptr);
    expect_the_bits_of_the_kernel<float>(random, AdamOptions{.bias_correction = BiasCorrection::per_row}, on);
    expect_the_bits_of_the_kernel<float>(random, SgdOptions{.momentum = random.pick({0.0, 0.5})}, on);
    expect_the_bits_of_the_kernel<float>(random, AdagradOptions{.weight_decay = 0.1}, on);
    expect_the_bits_of_the_kernel<Eigen::bfloat16>(random, RowwiseAdagradOptions{.weight_decay = 0.1}, on);
  }
}

/// Beyond the cache, the copy of d_out goes round it for the tables whose rows are whole vectors.
TEST_P(BagsLayer, ALargeBatchOfSingleIdsHasThemToo) {
  const Shapes shapes{{.rows = 50, .cols = 3}, {.rows = 900, .cols = 256}, {.rows = 7, .cols = 37}};
  const Index bags = 4 * detail::level2_bytes() / 296 + 3;
  ASSERT_TRUE(detail::outruns_caches(2 * bags * 296 * detail::size_of<float>));
  Random random(2);
  const Keys ids = random_keys(random, 3 * bags, -1, 6);
  Keys offsets(ids.size() + 1);
  std::iota(offsets.begin(), offsets.end(), 0);
  AdagradBags kernel(shapes, SeedGenerator(1));
  EmbeddingBagsLayer<float> layer(shapes, SeedGenerator(1));
  const Matrix<float> d_out = random.matrix(bags, kernel.cols());
  ThreadExecutor threads(2);
  kernel.step(ids, offsets, d_out, {}, context());
  layer.backward(ids, {}, d_out, {}, context(&threads));
  RowwiseAdagrad(layer).step(context());
  for (Index t = 0; t < kernel.tables(); ++t) EXPECT_TRUE(same_bits(layer.table(t).value(), kernel.table(t)));
}

TEST(EmbeddingBagsLayer, TheBackwardPoolsAsTheForwardDoes) {
  EmbeddingBagsLayer<float> layer({{4, 1}}, SeedGenerator(1), {.pooling = Pooling::mean});
  layer.backward(Keys{0, 1, 2, 3}, Keys{0, 4}, column_of({1.F}));
  EXPECT_TRUE(same_bits(layer.table(0).sparse_grad().values(), column_of({0.25F, 0.25F, 0.25F, 0.25F})));

  EmbeddingBagsLayer<float> weighted({{4, 1}}, SeedGenerator(1));
  const std::vector<float> weights{2};
  Matrix<float> out(1, 1);
  weighted.forward(Keys{1}, Keys{0, 1}, out, {.weights = weights});
  EXPECT_REFUSED("the weights of the forward", weighted.backward(Keys{1}, Keys{0, 1}, out));
  EXPECT_REFUSED("padding_row is 4", EmbeddingBagsLayer<float>({{4, 1}}, SeedGenerator(1), {.padding_row = 4}));
}

TEST(EmbeddingBagsLayer, BackwardsAddUpAndTiedTablesGetTheirSum) {
  EmbeddingBagsLayer<float> layer({{4, 1}, {4, 1}, {4, 1}, {4, 1}}, SeedGenerator(1));
  layer.table(0).set_trainable(false);
  layer.table(3).tie(layer.table(2));
  for (Index t = 0; t < 3; ++t) layer.table(t).edit().eigen().setZero();
  const Keys ids{1, 1, 1, 1}, offsets{0, 1, 2, 3, 4};
  Matrix<float> d_out(1, 4);
  d_out << 1, 2, 4, 8;
  Sgd sgd(layer, {.learning_rate = 1});
  for (const int backwards : {1, 2}) {
    clear_grads(layer);
    for (int i = 0; i < backwards; ++i) layer.backward(ids, offsets, d_out);
    sgd.step();
  }
  EXPECT_EQ(layer.table(0).value()(1, 0), 0);
  EXPECT_EQ(layer.table(1).value()(1, 0), -6);
  EXPECT_EQ(layer.table(2).value()(1, 0), -36);
}

TEST(EmbeddingBagsLayer, ItsGradientAddsToADenseOneAndOutlivesTheLayer) {
  Module model;
  Parameter<float> head(model, "head", 2, 1);
  {
    EmbeddingBagsLayer<float> layer({{2, 1}}, SeedGenerator(1));
    layer.table(0).tie(head);
    layer.backward(Keys{1}, Keys{0, 1}, column_of({3.F}));
  }
  head.edit_grad().eigen() << 1, 2;
  Sgd(model, {.learning_rate = 1}).step();
  EXPECT_TRUE(same_bits(head.value(), column_of({-1.F, -5.F})));
}

TEST_P(BagsLayer, ABadGradientIsNamedAndChangesNoTable) {
  for (const float bad : {NAN, HUGE_VALF, 1e21F}) {
    EmbeddingBagsLayer<float> layer({{4, 2}, {3, 19}}, SeedGenerator(1));
    const Matrix<float> before = converted<float>(layer.table(0).value());
    Adam adam(layer);
    Matrix<float> d_out = Matrix<float>::Ones(2, 21);
    d_out(1, 20) = bad;
    layer.backward(Keys{3, 0, 2, 1}, Keys{0, 1, 2, 3, 4}, d_out, {}, context());
    EXPECT_THROW(adam.step(context()), NonFiniteGradient);
    EXPECT_REFUSED("for the id 1", adam.step(context()));
    EXPECT_TRUE(same_bits(layer.table(0).value(), before));

    clear_grads(layer);
    layer.backward(Keys{3, 0, 2, -1}, Keys{0, 1, 2, 3, 4}, d_out, {}, context());
    adam.step(context());  // no id takes that row
  }
}

TEST(EmbeddingBagsLayer, AWarmStepAllocatesNothingAndAFailedCallChangesNothing) {
  struct Subject {
    Shapes shapes{{.rows = 9, .cols = 4}, {.rows = 50, .cols = 3}};
    Random random{4};
    BagBatch batch{random, shapes, 20, 3};
    EmbeddingBagsLayer<float> layer{shapes, SeedGenerator(1)};
    Adam adam{layer};

    explicit Subject(bool has_gradient = false) {
      if (has_gradient) backward();
    }
    void backward() { layer.backward(batch.ids, batch.offsets, batch.d_out); }
    [[nodiscard]] auto state() const {
      return std::pair(converted<float>(layer.table(1).value()), squared_grad_norm(layer));
    }
  };
  for (const bool has_gradient : {false, true})
    EXPECT_TRUE(all_or_nothing<Subject>([](Subject& subject) { subject.backward(); }, has_gradient));
  EXPECT_TRUE(all_or_nothing<Subject>([](Subject& subject) { subject.adam.step(); }, true));
  Subject subject;
  const auto train = [&] {
    clear_grads(subject.layer);
    subject.backward();
    subject.adam.step();
  };
  EXPECT_EQ(allocations_when_warm(train), 0);
}

}  // namespace
}  // namespace trainkern::test
