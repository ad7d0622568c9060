#include <functional>

#include "checkpoint/scratch.hpp"
#include "regression.hpp"

namespace trainkern::test {
namespace {

using OptimizerResume = WithScratch;

constexpr AdamOptions adam_options{.learning_rate = 0.05, .weight_decay = 0.1};
constexpr SgdOptions sgd_options{.learning_rate = 0.02, .momentum = 0.8, .nesterov = true, .weight_decay = 0.1};

/// Where in its loop a program resets the gradients, seen from a save that follows the step.
enum class ResetAt { start_of_step, before_save, after_save };

template <class Optimizer>
struct Trainer {
  template <class... Options>
  explicit Trainer(const Options&... options) : optimizer(model, options...) {}

  /// Calls at_save(steps done) after each step.
  void run(
      Index first, Reset reset, ResetAt when, const std::function<void(Index)>& at_save = [](Index) {}) {
    for (Index step = first; step < Regression::steps; ++step) {
      if (when == ResetAt::start_of_step) reset(model, {});
      model.learn(step);
      optimizer.step();
      if (when == ResetAt::before_save) reset(model, {});
      at_save(step + 1);
      if (when == ResetAt::after_save) reset(model, {});
    }
  }

  [[nodiscard]] Snapshot state() const { return snapshot(model, &optimizer); }

  Regression model;
  Optimizer optimizer;
};

/// `rare` first has a gradient in step 2, and none in step 4, so the stops fall on each side of both.
template <class Optimizer, class Options>
void expect_same_bits_after_any_stop(const Options& options, const std::filesystem::path& file) {
  for (const Reset reset : {zero_grads, clear_grads}) {
    for (const ResetAt when : {ResetAt::start_of_step, ResetAt::before_save, ResetAt::after_save}) {
      for (const Index stop : {1, 4, 6}) {
        SCOPED_TRACE(testing::Message() << "clears " << (reset == clear_grads) << ", at " << static_cast<int>(when)
                                        << ", stop " << stop);
        Trainer<Optimizer> straight(options);
        set_groups(straight.optimizer);
        straight.run(0, reset, when, [&](Index done) {
          if (done == stop) save(file, straight.model, &straight.optimizer);
        });
        const Snapshot expected = straight.state();

        Trainer<Optimizer> fresh;
        fresh.optimizer.set_group("kernel", {.learning_rate_scale = 3});
        for (Trainer<Optimizer>* resumed : {&fresh, &straight}) {
          load(file, resumed->model, &resumed->optimizer);
          resumed->run(stop, reset, when);
          EXPECT_EQ(resumed->state(), expected) << (resumed == &fresh ? "a new model" : "the live model");
        }
      }
    }
  }
}

TEST_F(OptimizerResume, AdamWithGroupsGoesOnWithTheSameBits) {
  expect_same_bits_after_any_stop<Adam>(adam_options, file);
}

TEST_F(OptimizerResume, SgdWithGroupsGoesOnWithTheSameBits) {
  expect_same_bits_after_any_stop<Sgd>(sgd_options, file);
  expect_same_bits_after_any_stop<Sgd>(SgdOptions{.learning_rate = 0.02, .weight_decay = 0.1}, file);
}

TEST_F(OptimizerResume, AdagradWithGroupsGoesOnWithTheSameBits) {
  const AdagradOptions options{
      .learning_rate = 0.1, .weight_decay = 0.1, .initial_accumulator = 0.1, .learning_rate_decay = 0.05};
  expect_same_bits_after_any_stop<Adagrad>(options, file);
}

TEST_F(OptimizerResume, WeightsAloneUnderANewOptimizerRepeatTheRun) {
  Trainer<Adam> live(adam_options);
  save(file, live.model);
  live.run(0, zero_grads, ResetAt::start_of_step);
  const Snapshot expected = live.state();
  load(file, live.model);
  live.optimizer = Adam(live.model, adam_options);
  live.run(0, zero_grads, ResetAt::start_of_step);
  EXPECT_EQ(live.state(), expected);
}

TEST_F(OptimizerResume, AGradientThatWasThrownAwayStillCountsAfterALoad) {
  DenseModel model(1, 1), resumed(1, 1);
  Adam adam(model), other(resumed);
  model.weights.edit_grad()(0, 0) = 1;
  save(file, model, &adam);
  load(file, resumed, &other);
  zero_grads(resumed);
  other.step();
  EXPECT_EQ(other.step_count(resumed.weights), 1);
}

TEST_F(OptimizerResume, ALoadKeepsTheGradients) {
  DenseModel model(1, 1);
  Sgd sgd(model, {.learning_rate = 1});
  save(file, model, &sgd);
  model.weights.edit_grad()(0, 0) = 3;
  load(file, model, &sgd);
  sgd.step();
  EXPECT_EQ(model.weights.value()(0, 0), -3);
}

TEST_F(OptimizerResume, ALoadDropsAGradientThatAStepHasUsed) {
  TablesModel model;
  Adam adam(model);
  save(file, model, &adam);
  model.backward();
  adam.step();
  load(file, model, &adam);
  EXPECT_EQ(squared_grad_norm(model), 0);
  model.backward();
}

TEST_F(OptimizerResume, AWeightWithLazyAndDenseStepsGoesOnWithTheSameBits) {
  const auto train = [](TiedModel& model, Adam& adam, int first, int end) {
    for (int step = first; step < end; ++step) {
      clear_grads(model);
      model.input->backward(Keys{step % 3}, column_of({1.F}));
      if (step % 4 == 0 || step == 1) model.output.edit_grad()(0, 0) = 2;
      adam.step();
    }
  };
  for (int stop = 1; stop < 7; ++stop) {
    TiedModel straight, resumed;
    Adam adam(straight, {.bias_correction = BiasCorrection::per_row}), other(resumed);
    train(straight, adam, 0, stop);
    train(resumed, other, 2, 4);
    save(file, straight, &adam);
    load(file, resumed, &other);
    train(straight, adam, stop, 8);
    train(resumed, other, stop, 8);
    EXPECT_EQ(snapshot(resumed, &other), snapshot(straight, &adam)) << stop;
  }
}

TEST_F(OptimizerResume, AClearedHashTableStaysOutAfterALoad) {
  TablesModel model, resumed;
  Adam adam(model), other(resumed);
  model.backward();
  adam.step();
  clear_grads(model);
  save(file, model, &adam);
  load(file, resumed, &other);
  other.step();
  EXPECT_EQ(snapshot(resumed, &other), snapshot(model, &adam));
}

TEST_F(OptimizerResume, APartOfAModelKeepsTheGroupsOfItsWeights) {
  struct Whole : Module {
    Tracked<Affine<>> encoder{*this, "encoder", 1.F}, decoder{*this, "decoder", 1.F};
  } whole;
  Sgd sgd(whole, {.learning_rate = 1});
  sgd.set_group("encoder.bias", {.learning_rate_scale = 0.25});
  sgd.set_group("decoder.*", {.learning_rate_scale = 0});
  save(file, whole, &sgd);

  Affine<> part;
  Sgd other(part);
  load(file, part, &other, {.prefix = "encoder"});
  part.kernel.edit_grad()(0, 0) = 1;
  part.bias.edit_grad()(0, 0) = 1;
  other.step();
  EXPECT_EQ(part.kernel.value()(0, 0), 0);
  EXPECT_EQ(part.bias.value()(0, 0), 6.75);
}

TEST_F(OptimizerResume, AnotherKindOfOptimizerIsRefusedEvenInAPartialLoad) {
  Trainer<Adam> adam(adam_options);
  Trainer<Sgd> sgd(sgd_options);
  adam.run(18, zero_grads, ResetAt::start_of_step);
  const Snapshot before = sgd.state();
  save(file, adam.model, &adam.optimizer);
  EXPECT_REFUSED("those of Adam, but the optimizer is Sgd", load(file, sgd.model, &sgd.optimizer, {.strict = false}));
  EXPECT_EQ(sgd.state(), before);
  save(file, sgd.model, &sgd.optimizer);
  EXPECT_REFUSED("those of Sgd, but the optimizer is Adam", load(file, adam.model, &adam.optimizer));
}

TEST_F(OptimizerResume, TheKeptFileWithSgdAndGroupsOpens) {
  Trainer<Sgd> straight(sgd_options), resumed;
  set_groups(straight.optimizer);
  straight.run(0, clear_grads, ResetAt::before_save);
  load(OPTIM_FOLDER "/sgd_after_4_steps.safetensors", resumed.model, &resumed.optimizer);
  EXPECT_EQ(resumed.optimizer.options(), sgd_options);
  resumed.run(4, clear_grads, ResetAt::before_save);
  // The file's last bits depend on the instruction set that made it; its meaning does not.
  EXPECT_TRUE(close(resumed.model.rare.value(), straight.model.rare.value(), 1e-5));
  EXPECT_TRUE(close(resumed.model.table->embeddings.value(), straight.model.table->embeddings.value(), 1e-5));
}

}  // namespace
}  // namespace trainkern::test
