#include <cmath>
#include <cstdint>
#include <filesystem>
#include <string>

#include "checkpoint/snapshot.hpp"
#include "models.hpp"
#include "support/scratch_path.hpp"

namespace trainkern::test {
namespace {

void descend(Module& model) {
  model.for_each_trainable([](Trainable& weight) {
    weight.update_rows([](std::int64_t /*id*/, auto weights, auto gradient) { weights.eigen() -= gradient.eigen(); });
  });
}

TEST(OwnOptimizer, OneWalkStepsParametersEmbeddingsAndHashTables) {
  TablesModel model;
  Parameter<Eigen::bfloat16> narrow(model, "narrow", 2, 1);
  const Matrix<float> words = model.words->embeddings.value().eigen();
  HashEmbedding<float>& users = model.users->table();
  const Index idle = users.find_or_insert(5);
  model.backward();
  model.users->backward(Keys{77}, Matrix<float>(Matrix<float>::Ones(1, 2)));  // a key that is not there
  narrow.edit_grad()(1, 0) = 3;
  const float user = users.weights(users.find(-1))[0];
  const std::uint64_t version = model.bias.version();

  descend(model);
  EXPECT_EQ(model.bias.value()(0, 1), -12);
  EXPECT_GT(model.bias.version(), version);
  EXPECT_EQ(model.words->embeddings.value()(4, 0), words(4, 0) - 3);
  EXPECT_EQ(users.weights(users.find(-1))[0], user - 4);
  EXPECT_EQ(users.last_touched(users.find(-1)), 1);
  EXPECT_EQ(users.last_touched(idle), 0);
  EXPECT_EQ(static_cast<float>(narrow.value()(1, 0)), -3);
}

TEST(OwnOptimizer, ItSeesTheRowsThatHaveAGradientAndTheirSums) {
  TiedModel model;
  const auto visited = [&] {
    std::vector<std::pair<std::int64_t, float>> rows;
    model.output.update_rows([&](std::int64_t id, VectorView<float> /*weights*/, VectorView<const float> gradient) {
      rows.emplace_back(id, gradient[0]);
    });
    return rows;
  };
  using Rows = decltype(visited());
  model.input->backward(Keys{2, 2}, column_of({1.F, 2.F}));
  EXPECT_EQ(visited(), (Rows{{2, 3}}));
  EXPECT_REFUSED("call clear_grads", model.input->backward(Keys{2}, column_of({1.F})));
  clear_grads(model);
  model.input->backward(Keys{2}, column_of({3.F}));
  model.output.edit_grad()(2, 0) = 4;
  EXPECT_EQ(visited(), (Rows{{0, 0}, {1, 0}, {2, 7}}));
  model.set_trainable(false);
  EXPECT_EQ(visited(), Rows{});
  model.set_trainable(true);
  clear_grads(model);
  EXPECT_EQ(visited(), Rows{});
}

TEST(OwnOptimizer, ABadIdOrAnotherTypeIsRefusedBeforeAnyRow) {
  TablesModel model;
  model.backward();
  model.words->embeddings.sparse_grad().accumulate(Keys{6}, Matrix<float>(Matrix<float>::Ones(1, 2)));
  const auto for_floats = [](std::int64_t, VectorView<float>, VectorView<const float>) { FAIL(); };
  EXPECT_REFUSED("has the id 6, but there are 6 rows", model.words->embeddings.update_rows(for_floats));
  EXPECT_REFUSED("does not take rows of double", model.bias.update_rows(for_floats));
}

TEST(OwnOptimizer, AGradientThatIsNotFiniteIsRefusedBeforeAnyRow) {
  for (const float bad : {NAN, -HUGE_VALF, 1e21F}) {
    TablesModel model;
    Parameter<Eigen::half> narrow(model, "narrow", 3, 40);
    model.backward();
    narrow.edit_grad()(2, 39) = bad;
    const Matrix<float> row = Matrix<float>::Constant(1, 2, bad);
    model.words->backward(Keys{5}, row);
    model.users->backward(Keys{-1}, row);
    model.for_each_trainable([](const std::string& path, Trainable& weight) {
      if (path == "bias") return;
      EXPECT_THROW(weight.update_rows([](std::int64_t, auto, auto) { FAIL(); }), NonFiniteGradient) << path;
    });
    EXPECT_EQ(model.users->table().step_count(), 0);
  }
}

template <class T>
struct Narrow : Module {
  static constexpr Index cols = 1500;

  Narrow() {
    weights.edit().eigen().setConstant(T(1));
    table->table().import_rows({.keys = {7}, .weights = std::vector<T>(cols, T(1))});
  }

  void train(int steps, float update) {
    const Matrix<float> grads = Matrix<float>::Constant(1, cols, update);
    for (int step = 0; step < steps; ++step) {
      clear_grads(*this);
      weights.edit_grad().eigen() = grads;
      table->backward(Keys{7}, grads);
      descend(*this);
    }
  }

  Parameter<T> weights{*this, "weights", cols};
  Tracked<HashEmbeddingLayer<T>> table{*this, "table", cols};
};

TEST(OwnOptimizer, SmallUpdatesOfSixteenBitWeightsAddUpAndResumeToTheBit) {
  Narrow<Eigen::bfloat16> model, resumed;
  const auto path = scratch_path();
  model.train(390, 0.001F);
  save(path, model);
  load(path, resumed);
  std::filesystem::remove(path);
  model.train(10, 0.001F);
  resumed.train(10, 0.001F);
  EXPECT_NEAR(converted<double>(model.weights.value()).mean(), 0.6, 0.005);
  EXPECT_NEAR(model.table->table().weights(0).eigen().cast<double>().mean(), 0.6, 0.005);
  EXPECT_EQ(snapshot(resumed), snapshot(model));

  Narrow<Eigen::half> halves;
  halves.train(100, 0.0001F);
  EXPECT_NEAR(converted<double>(halves.weights.value()).mean(), 0.99, 0.0005);
}

}  // namespace
}  // namespace trainkern::test
