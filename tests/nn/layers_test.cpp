// What the layers add to their kernels: state, modes, frozen parameters, and failures that change nothing.

#include <string>
#include <utility>

#include "checkpoint/scratch.hpp"
#include "model.hpp"
#include "support/all_or_nothing.hpp"
#include "support/bf16.hpp"

namespace trainkern::test {
namespace {

/// The model, with a batch.
struct Trainer : TiedModel<float> {
  explicit Trainer(std::uint64_t seed = 1) : TiedModel(0.3, SeedGenerator(seed)) {}

  double step(const Context& context = {}) { return learn(ids, targets, context); }

  /// The weights, the generator and the gradients.
  auto state() {
    std::vector<double> norms;
    for_each_trainable([&](const std::string&, auto& weight) { norms.push_back(weight.grad_norm()); });
    return std::pair(snapshot(*this), norms);
  }

  std::vector<std::int64_t> ids{3, 0, 36, 3, 17}, targets{0, 36, -1, 17, 5};
  std::vector<float> offsets = std::vector<float>(classes);
};

using NnLayers = WithScratch;

TEST_F(NnLayers, ACheckpointResumesTheWeightsAndTheMasks) {
  Trainer first(1), second(2);
  const double before_saving = first.step();
  save(file, first);
  load(file, second);
  const double after_saving = first.step();
  EXPECT_EQ(second.step(), after_saving);
  EXPECT_NE(before_saving, after_saving);
}

TEST(NnLayersInBf16, TakeThePrecisionOfTheirContext) {
  Random random(1);
  const Matrix<float> x = random.matrix(20, 30), d_out = random.matrix(20, 17);
  const std::vector<int> targets(20, 3);
  const Context pairs = emulate(ProductMethod::bf16_pairs);
  const auto plain = [](const Matrix<float>& a, const Matrix<float>& b) {
    return converted<double>(rounded_to_bf16(a)).lazyProduct(converted<double>(rounded_to_bf16(b))).eval();
  };

  Linear<float> linear(30, 17, SeedGenerator(1));
  linear.set_context(pairs);
  const Matrix<float> kernel = converted<float>(linear.kernel().value());
  Matrix<float> out(20, 17), d_x(20, 30);
  linear.forward(x, out);
  linear.backward(x, d_out, d_x);
  EXPECT_TRUE(close(out, Matrix<double>(plain(x, kernel)), 1e-6));
  EXPECT_TRUE(close(d_x, Matrix<double>(plain(d_out, kernel.transpose())), 1e-6));
  EXPECT_TRUE(close(linear.kernel().grad(), Matrix<double>(plain(x.transpose(), d_out)), 1e-6));

  SoftmaxHead<float> head(30, 17, SeedGenerator(2));
  const double exact = head.loss({.x = x, .targets = targets});
  head.set_context(pairs);
  head.logits(x, out);
  EXPECT_TRUE(close(out, Matrix<double>(plain(x, converted<float>(head.table().value()).transpose())), 1e-6));
  EXPECT_NEAR(head.loss({.x = x, .targets = targets}), softmax_cross_entropy(out, targets, out), 2e-6);
  EXPECT_NE(head.loss({.x = x, .targets = targets}), exact);
  EXPECT_EQ(head.loss({.x = x, .targets = targets}, {}, {.precision = Precision::full}), exact);
}

TEST_F(NnLayers, WeightsComeBackFromPyTorchsNames) {
  Trainer first(1), second(2);
  first.norm->beta().edit().eigen()(0, 2) = 0.5F;
  first.head->bias().edit().eigen()(0, 5) = -1;
  save_torch(file, first);
  load_torch(file, second);
  for (Trainer* model : {&first, &second}) model->set_training(false);
  for (Trainer* model : {&first, &second}) model->forward(model->ids);
  EXPECT_EQ(first.h, second.h);
  EXPECT_EQ(first.head->loss({.x = first.h, .targets = first.targets}),
            second.head->loss({.x = second.h, .targets = second.targets}));
}

TEST_F(NnLayers, OutOfTrainingThereIsNoDropoutAndALossAloneGivesNoGradient) {
  Trainer model;
  TiedModel<float> without_dropout(0, SeedGenerator(1));
  model.set_training(false);
  const auto before = model.state();
  model.forward(model.ids);
  without_dropout.forward(model.ids);
  EXPECT_EQ(model.h, without_dropout.h);

  const std::vector<std::int64_t> sampled{1, 2};
  const double loss = model.head->loss({.x = model.h, .targets = model.targets, .sampled = sampled});
  EXPECT_EQ(model.state(), before);
  EXPECT_EQ(loss, without_dropout.head->loss({.x = model.h, .targets = model.targets}));
}

TEST_F(NnLayers, ABackwardInEvaluationGivesTheGradientsWithoutDropout) {
  Trainer model;
  TiedModel<float> without_dropout(0, SeedGenerator(1));
  model.set_training(false);
  EXPECT_EQ(model.step(), without_dropout.learn(model.ids, model.targets));
  EXPECT_EQ(model.h, without_dropout.h);
  EXPECT_EQ(model.d_x, without_dropout.d_x);
  const auto expected = without_dropout.named_parameters<float>();
  for (std::size_t i = 0; const auto& [path, parameter] : model.named_parameters<float>()) {
    EXPECT_GT(parameter.grad_norm(), 0) << path;
    EXPECT_EQ(whole_gradient(parameter), whole_gradient(expected[i++].second)) << path;
  }
}

TEST_F(NnLayers, ResidualDropoutGoesBackThroughTheForwardThatItsModeMeans) {
  ResidualDropout<float> layer(0.5, SeedGenerator(4));
  const Matrix<float> x = Matrix<float>::Ones(6, 21);
  Matrix<float> dropped = x, out = x, d_x = nans(6, 21);
  layer.forward({.x = x, .out = out, .training = false});
  layer.backward({.d_out = x, .d_x = d_x});
  EXPECT_EQ(d_x, x);

  layer.forward({.x = x, .out = dropped});
  layer.forward({.x = x.topRows(1), .out = out.topRows(1), .training = false});
  layer.backward({.d_out = x, .d_x = d_x});
  EXPECT_EQ(d_x, dropped);

  layer.forward({.x = x, .out = dropped});
  layer.set_training(false);
  layer.forward({.x = x, .out = out});
  layer.backward({.d_out = x, .d_x = d_x});
  EXPECT_EQ(d_x, x);

  LayerNorm<float> norm(21);
  layer.forward({.x = x, .out = out, .norm = &norm});
  EXPECT_REFUSED("needs the sum", layer.backward({.d_out = x, .d_residual = d_x, .norm = &norm, .sum = out}));
}

TEST_F(NnLayers, FrozenParametersGetNoGradientAndPassItOn) {
  Trainer whole, frozen;
  frozen.linear->set_trainable(false);
  frozen.norm->set_trainable(false);
  frozen.head->bias().set_trainable(false);
  EXPECT_EQ(frozen.step(), whole.step());
  EXPECT_EQ(whole_gradient(frozen.embedding->embeddings), whole_gradient(whole.embedding->embeddings));
  for (Parameter<float>* parameter : {&frozen.linear->kernel(), &frozen.linear->bias(), &frozen.norm->gamma(),
                                      &frozen.norm->beta(), &frozen.head->bias()})
    EXPECT_EQ(parameter->grad_norm(), 0);
}

TEST_F(NnLayers, ASampledHeadTouchesOnlyTheRowsThatTookPart) {
  Trainer model;
  model.forward(model.ids);
  const std::vector<std::int32_t> sampled{9, 17, 9};
  model.head->loss({.x = model.h, .targets = model.targets, .sampled = sampled, .offsets = model.offsets});
  const auto touched = model.embedding->embeddings.sparse_grad().ids();
  EXPECT_EQ(std::vector(touched.begin(), touched.end()), (std::vector<std::int64_t>{9, 17, 0, 36, 5}));
  EXPECT_FALSE(model.embedding->embeddings.has_grad());
}

TEST_F(NnLayers, ALayerNormAloneIsTheOneThatIsFused) {
  Trainer model;
  model.forward(model.ids);
  Matrix<float> alone = model.sum;
  model.norm->forward(alone, alone);
  EXPECT_TRUE(close(alone, model.h, 1e-6));

  Matrix<float> d_out = model.x, d_residual = d_out;
  model.residual->backward({.d_out = d_out, .d_residual = d_residual, .norm = &*model.norm, .sum = model.sum});
  const Matrix<float> twice_d_gamma = 2 * model.norm->gamma().grad().eigen();
  model.norm->backward(model.sum, d_out, d_out);
  EXPECT_TRUE(close(d_out, d_residual, 1e-6));
  EXPECT_TRUE(close(model.norm->gamma().grad(), twice_d_gamma, 1e-6));
}

TEST_F(NnLayers, ResidualDropoutWithoutANormIsDropoutAdd) {
  ResidualDropout<float> layer(0.5, SeedGenerator(4));
  const Matrix<float> x = Matrix<float>::Ones(6, 21), residual = 3 * x;
  Matrix<float> out = x, expected = x, d_x = x;
  dropout_add(x, residual, expected, {.rate = 0.5, .key = SeedGenerator(4).next()});
  layer.forward({.x = x, .residual = residual, .out = out});
  layer.backward({.d_out = x, .d_x = d_x});
  EXPECT_EQ(out, expected);
  EXPECT_EQ(d_x, out - residual);
}

TEST_F(NnLayers, AWarmStepAllocatesNothing) {
  Trainer model;
  const auto step = [&] {
    model.step();
    clear_grads(model);
  };
  EXPECT_EQ(allocations_when_warm(step), 0);
}

struct AfterForward : Trainer {
  AfterForward() { forward(ids); }
};

struct WithSampler : AfterForward {
  WithSampler() { head->set_sampling(4, SeedGenerator(2)); }
};

TEST_F(NnLayers, ACallThatRunsOutOfMemoryChangesNothing) {
  EXPECT_TRUE(all_or_nothing<AfterForward>([](Trainer& m) { m.linear->backward(m.x, m.h, m.x); }));
  EXPECT_TRUE(all_or_nothing<AfterForward>([](Trainer& m) { m.norm->backward(m.sum, m.h, m.h); }));
  EXPECT_TRUE(all_or_nothing<AfterForward>([](Trainer& m) {
    m.residual->backward({.d_out = m.h, .d_x = m.sum, .d_residual = m.h, .norm = &*m.norm, .sum = m.sum});
  }));
  EXPECT_TRUE(
      all_or_nothing<AfterForward>([](Trainer& m) { m.head->loss({.x = m.h, .targets = m.targets, .d_x = m.h}); }));
  EXPECT_TRUE(all_or_nothing<AfterForward>([](Trainer& m) {
    m.head->loss({.x = m.h, .targets = m.targets, .d_x = m.h, .sampled = m.ids, .offsets = m.offsets});
  }));
  EXPECT_TRUE(
      all_or_nothing<WithSampler>([](Trainer& m) { m.head->loss({.x = m.h, .targets = m.targets, .d_x = m.h}); }));
}

TEST_F(NnLayers, MisuseIsRefusedAndChangesNothing) {
  AfterForward m;
  const auto before = m.state();
  Matrix<float> narrow(5, 18);
  EXPECT_REFUSED("Linear::forward: x", m.linear->forward(narrow, m.h));
  EXPECT_REFUSED("overlap", m.linear->forward(m.x, m.x));
  EXPECT_REFUSED("Linear::backward: d_out", m.linear->backward(m.x, narrow, m.d_x));
  EXPECT_REFUSED("overlap", m.linear->backward(m.x, m.h, m.h));
  EXPECT_REFUSED("LayerNorm::forward: gamma", m.norm->forward(narrow, narrow));
  EXPECT_REFUSED("SoftmaxHead::logits: out", m.head->logits(m.h, narrow));
  m.targets[4] = Trainer::classes;
  EXPECT_REFUSED("SoftmaxHead::loss: targets[4] is 37", m.head->loss({.x = m.h, .targets = m.targets}));
  EXPECT_REFUSED("needs sum", m.residual->forward({.x = m.x, .out = m.h, .norm = &*m.norm}));
  EXPECT_REFUSED("norm is absent", m.residual->forward({.x = m.x, .out = m.h, .sum = m.sum}));
  EXPECT_REFUSED("that of the forward", m.residual->backward({.d_out = m.h, .d_x = m.h}));
  EXPECT_EQ(m.state(), before);

  const ResidualBackward<float> backward{.d_out = m.h, .d_residual = m.h, .norm = &*m.norm, .sum = m.sum};
  m.residual->backward(backward);
  EXPECT_REFUSED("no forward", m.residual->backward(backward));
}

TEST_F(NnLayers, ABackwardOntoAGradientThatAStepHasUsedIsRefusedBeforeAnythingIsWritten) {
  Trainer m;
  Sgd sgd(m, {.learning_rate = 0.1});
  m.step();
  sgd.step();
  m.forward(m.ids);
  const auto before = m.state();
  const Matrix<float> h = m.h;
  const ResidualBackward<float> fused{.d_out = m.h, .d_residual = m.h, .norm = &*m.norm, .sum = m.sum};
  EXPECT_REFUSED("clear_grads", m.linear->backward(m.x, m.sum, m.h));
  EXPECT_REFUSED("clear_grads", m.norm->backward(m.sum, m.h, m.h));
  EXPECT_REFUSED("clear_grads", m.residual->backward(fused));
  m.head->bias().set_trainable(false);
  EXPECT_REFUSED("clear_grads", m.head->loss({.x = m.h, .targets = m.targets, .d_x = m.h}));
  EXPECT_REFUSED("clear_grads",
                 m.head->loss({.x = m.h, .targets = m.targets, .d_x = m.h, .sampled = m.ids, .offsets = m.offsets}));
  m.head->loss({.x = m.h, .targets = m.targets, .training = false});
  EXPECT_EQ(m.h, h);
  EXPECT_EQ(m.state(), before);

  clear_grads(m);
  m.residual->backward(fused);
}

TEST_F(NnLayers, ARefusedBackwardGivesNoWeightAGradient) {
  AfterForward m;
  Matrix<float> narrow(5, 18);
  EXPECT_REFUSED("overlap", m.linear->backward(m.x, m.h, m.h));
  EXPECT_REFUSED("d_x", m.norm->backward(m.sum, m.h, narrow));
  EXPECT_REFUSED("d_x", m.head->loss({.x = m.h, .targets = m.targets, .d_x = narrow}));
  for (const auto& [path, parameter] : m.named_parameters<float>()) EXPECT_FALSE(parameter.has_grad()) << path;
}

TEST_F(NnLayers, OptionsLeaveParametersOut) {
  EXPECT_REFUSED("has no bias", Linear<float>(2, 3, SeedGenerator(1), {.use_bias = false}).bias());
  EXPECT_REFUSED("has no bias", SoftmaxHead<float>(2, 3, SeedGenerator(1), {.use_bias = false}).bias());
  EXPECT_REFUSED("has no beta", LayerNorm<float>(2, {.kind = Norm::rms}).beta());
  EXPECT_REFUSED("epsilon", LayerNorm<float>(2, {.epsilon = -1}));
  EXPECT_REFUSED("rate", ResidualDropout<float>(1.5, SeedGenerator(1)));
}

}  // namespace
}  // namespace trainkern::test
