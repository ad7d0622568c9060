#include <cstdint>

#include "models.hpp"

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
  narrow.grad()(1, 0) = 3;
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
  model.output.grad()(2, 0) = 4;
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

}  // namespace
}  // namespace trainkern::test
