// weights_only and skip_mismatched.

#include "scratch.hpp"
#include "support/plain_adam.hpp"

namespace trainkern::test {
namespace {

using WarmStart = WithScratch;

struct Tuned : Module {
  explicit Tuned(Index classes = 3, Index width = 1, BiasCorrection correction = BiasCorrection::per_row)
      : users(*this, "users", width, HashEmbeddingOptions{.bias_correction = correction}),
        head(*this, "head", 1.0F, 2, classes) {}

  void step(Adam& adam, float gradient) {
    Matrix<float> rows(1, users->cols());
    zero_grads(*this);
    users->forward(Keys{7}, rows);
    users->backward(Keys{7}, rows.setConstant(gradient));
    gain.edit_grad()(0, 0) = head->bias.edit_grad()(0, 0) = gradient;
    adam.step();
  }

  [[nodiscard]] float weight() const { return users->table().weights(users->table().find(7))[0]; }

  Parameter<float> gain{*this, "gain", 1};
  Tracked<HashEmbeddingLayer<float>> users;
  Tracked<Affine<>> head;
};

TEST_F(WarmStart, WithWeightsOnlyTheFirstStepIsTheLearningRate) {
  Tuned source;
  Adam source_adam(source);
  for (int step = 0; step < 20; ++step) source.step(source_adam, 1);
  for (const bool saved_alone : {false, true}) {
    save(file, source, &source_adam, {.weights_only = saved_alone});
    for (const BiasCorrection correction : {BiasCorrection::per_row, BiasCorrection::global}) {
      Tuned model(3, 1, correction);
      Adam adam(model, {.learning_rate = 0.25});
      model.step(adam, 5);
      load(file, model, &adam, {.weights_only = true});
      EXPECT_EQ(model.weight(), source.weight());
      model.step(adam, -1);
      EXPECT_NEAR(model.weight() - source.weight(), 0.25, 1e-6);
      EXPECT_NEAR(model.gain.value()(0, 0) - source.gain.value()(0, 0), 0.25, 1e-6);
    }
  }
}

TEST_F(WarmStart, AFileOfWeightsHasNoSlotsAndPassesForNoResume) {
  Tuned source, model;
  Adam source_adam(source), adam(model);
  source.step(source_adam, 1);
  save(file, source, &source_adam, {.weights_only = true});
  std::string names;
  for (const TensorDescription& tensor : read_tensors(file)) names += tensor.name + " ";
  EXPECT_EQ(names, "gain head.bias head.kernel users.keys users.weights ");
  EXPECT_REFUSED("the file has no optimizer", load(file, model, &adam));
  load(file, model);
  EXPECT_EQ(model.weight(), source.weight());
}

TEST_F(WarmStart, WithSkipMismatchedTheRestLoads) {
  Tuned source;
  Adam source_adam(source);
  for (int step = 0; step < 3; ++step) source.step(source_adam, 1);
  save(file, source, &source_adam);

  Tuned model(5, 2);
  Adam adam(model);
  model.step(adam, -1);
  const Snapshot head = snapshot(*model.head), users = snapshot(*model.users);
  EXPECT_REFUSED("head.kernel is 2 x 3 in the file, but must be 2 x 5", load(file, model, &adam));
  std::vector<std::string> skipped;
  load(file, model, &adam, {.skipped = &skipped, .skip_mismatched = true});
  EXPECT_EQ(skipped, (std::vector<std::string>{"head.kernel", "head.bias", "users.weights"}));
  EXPECT_EQ(model.gain.value()(0, 0), source.gain.value()(0, 0));
  EXPECT_EQ(adam.step_count(model.gain), 3);
  EXPECT_EQ(adam.step_count(model.head->bias), 1);
  EXPECT_EQ(snapshot(*model.head), head);
  EXPECT_EQ(snapshot(*model.users), users);

  const Saved<int> more(model, "more");
  EXPECT_REFUSED("more is missing", load(file, model, nullptr, {.skip_mismatched = true}));
  EXPECT_REFUSED("no tensor of the file fits",
                 load(file, *model.head, nullptr, {.prefix = "head", .skip_mismatched = true}));
}

TEST_F(WarmStart, AHashTableThatCouldNotBeTrainedIsRefused) {
  const auto numbers = [](const std::string& name, const Keys& values) {
    return RawTensor{
        name, "I64", std::to_string(values.size()), {reinterpret_cast<const char*>(values.data()), 8 * values.size()}};
  };
  const RawTensor weights = RawTensor::of_floats("weights", "2,1", {1, 2});
  HashEmbeddingLayer<float> table(1), tiny(1, {.max_rows = 1});
  write_foreign(file, {numbers("keys", {4, 4}), weights});
  EXPECT_REFUSED("the key 4 comes twice", load(file, table));
  write_foreign(file, {numbers("keys", {4, 5}), weights, numbers("row_counts", {1, 1})});
  EXPECT_REFUSED("not whole", load(file, table, nullptr, {.strict = false}));
  write_foreign(file, {numbers("keys", {4, 5}), weights, numbers("__shard__", {2, 2})});
  EXPECT_REFUSED("__shard__ must be a rank", load(file, table));
  write_foreign(file, {numbers("keys", {4, 5}), weights});
  EXPECT_REFUSED("it has 2 keys, but max_rows is 1", load(file, tiny));
  load(file, table);
  EXPECT_EQ(table.table().weights(table.table().find(5))[0], 2);
}

}  // namespace
}  // namespace trainkern::test
