// Module::set_context, and the threads of the functions on gradients.

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "models.hpp"
#include "support/matrices.hpp"

namespace trainkern::test {
namespace {

/// Runs the tasks in turn, from the last.
class CountingExecutor final : public Executor {
 public:
  [[nodiscard]] int concurrency() const override { return 4; }
  void run(Index n, TaskRef task) override {
    ++rounds_;
    while (n-- > 0) task(n);
  }

  /// Since the last time that this was asked.
  int rounds() { return std::exchange(rounds_, 0); }

 private:
  int rounds_ = 0;
};

struct Holder : Module {
  TrackedVector<Module> parts{*this, "parts"};
};

TEST(SetContext, EachFieldComesFromTheNearestThatGivesIt) {
  CountingExecutor outer, inner;
  Workspace shared, own;
  Holder model;
  Module& part = model.parts.emplace_back();
  model.set_context({.executor = &outer, .isa = Isa::portable, .workspace = &shared, .precision = Precision::bf16});
  const auto expect = [&](const Context& call, Executor* executor, Workspace* workspace, Precision precision) {
    const Context context = part.effective_context(call);
    EXPECT_EQ(context.executor, executor);
    EXPECT_EQ(context.isa, Isa::portable);
    EXPECT_EQ(context.workspace, workspace);
    EXPECT_EQ(context.precision, precision);
  };
  expect({}, &outer, &shared, Precision::bf16);
  expect({.workspace = &own}, &outer, &own, Precision::bf16);
  expect({.executor = &inner, .precision = Precision::full}, &inner, &shared, Precision::full);
  part.set_context({.precision = Precision::full});
  expect({}, &outer, &shared, Precision::full);
  expect({.precision = Precision::bf16}, &outer, &shared, Precision::bf16);
  model.set_context({.executor = &inner, .isa = Isa::portable});
  expect({}, &inner, nullptr, Precision::full);
  model.set_context({});
  EXPECT_EQ(part.effective_context().executor, nullptr);
  EXPECT_EQ(part.effective_context().isa, best_isa());

  const Isa foreign = supported(Isa::neon) ? Isa::avx2 : Isa::neon;
  EXPECT_REFUSED("Module::set_context: the context's isa", model.set_context({.executor = &outer, .isa = foreign}));
  EXPECT_EQ(part.effective_context().executor, nullptr);
}

TEST(SetContext, ReachesModulesThatComeAndLeavesThoseThatGo) {
  CountingExecutor first, second;
  const auto branch = std::make_shared<Holder>();
  const Module& leaf = branch->parts.emplace_back();
  Holder plain, model;
  model.set_context({.executor = &first});
  plain.parts.push_back(branch);
  model.parts.push_back(branch);
  EXPECT_EQ(leaf.effective_context().executor, &first);
  {
    Holder other;
    other.parts.push_back(branch);
    other.set_context({.executor = &second});
    EXPECT_EQ(leaf.effective_context().executor, &first);
    model.parts.clear();
    EXPECT_EQ(leaf.effective_context().executor, &second);
  }
  EXPECT_EQ(leaf.effective_context().executor, nullptr);
}

TEST(SetContext, AnExecutorOrWorkspaceThatHasEndedIsRefused) {
  Holder model;
  const Module& part = model.parts.emplace_back();
  std::optional<CountingExecutor> executor(std::in_place);
  std::optional<Workspace> workspace(std::in_place);
  model.set_context({.executor = &*executor, .workspace = &*workspace});
  executor.emplace();  // another, at the same address
  EXPECT_REFUSED("the executor that it was given has been destroyed", clear_grads(model));
  EXPECT_EQ(part.effective_context({.executor = &*executor}).workspace, &*workspace);
  model.set_context({.executor = &*executor, .workspace = &*workspace});
  EXPECT_EQ(part.effective_context().executor, &*executor);
  workspace.reset();
  EXPECT_REFUSED("the workspace that it was given has been destroyed", part.effective_context());
  model.set_context({});
  EXPECT_NO_THROW(clear_grads(model));
}

struct EveryLayer : Module {
  static constexpr Index rows = 1024, cols = 64, words = 2000;
  Tracked<Embedding<float>> embedding{*this, "embedding", words, cols, SeedGenerator(1)};
  Tracked<HashEmbeddingLayer<float>> users{*this, "users", cols};
  Tracked<EmbeddingBagsLayer<float>> bags{*this, "bags", std::vector<TableShape>{{words, cols}}, SeedGenerator(2)};
  Tracked<Lstm<float>> lstm{*this, "lstm", cols, cols, SeedGenerator(3)};
  Tracked<Linear<float>> linear{*this, "linear", cols, cols, SeedGenerator(4)};
  Tracked<ResidualDropout<float>> residual{*this, "residual", 0.2, SeedGenerator(5)};
  Tracked<LayerNorm<float>> norm{*this, "norm", cols};
  Tracked<SoftmaxHead<float>> head{*this, "head", *embedding};
};

TEST(SetContext, EveryCallOfAStepUsesItUnlessItGivesAnother) {
  EveryLayer model;
  Adam adam(model);
  Matrix<float> x = Random(1).matrix(EveryLayer::rows, EveryLayer::cols), y = x;
  Matrix<float> logits(EveryLayer::rows, EveryLayer::words);
  Keys ids, offsets{0};
  for (Index i = 0; i < EveryLayer::rows; ++i) {
    ids.push_back(i * 7 % 900);
    offsets.push_back(i + 1);
  }
  const std::vector<std::function<void(const Context&)>> calls{
      [&](const Context& c) { model.embedding->forward(ids, x, c); },
      [&](const Context& c) { model.users->forward(ids, y, c); },
      [&](const Context& c) { model.users->lookup(ids, y, c); },
      [&](const Context& c) { model.bags->forward(ids, offsets, y, {}, c); },
      [&](const Context& c) { model.lstm->forward({.x = time_major(x, 64), .y = time_major(y, 64)}, c); },
      [&](const Context& c) { model.linear->forward(x, y, c); },
      [&](const Context& c) { model.residual->forward({.x = x, .residual = y, .out = y}, c); },
      [&](const Context& c) { model.norm->forward(x, y, c); },
      [&](const Context& c) { model.head->logits(x, logits, c); },
      [&](const Context& c) { model.head->loss({.x = x, .targets = ids, .d_x = y}, {}, c); },
      [&](const Context& c) { model.norm->backward(x, y, y, c); },
      [&](const Context& c) { model.residual->backward({.d_out = y, .d_x = y}, c); },
      [&](const Context& c) { model.linear->backward(x, y, x, c); },
      [&](const Context& c) { model.lstm->backward({.d_y = time_major(y, 64)}, c); },
      [&](const Context& c) { model.bags->backward(ids, offsets, y, {}, c); },
      [&](const Context& c) { model.users->backward(ids, y, c); },
      [&](const Context& c) { model.embedding->backward(ids, y, c); },
      [&](const Context& c) { EXPECT_GT(squared_grad_norm(model, c), 0); },
      [&](const Context& c) { EXPECT_GT(model.embedding->embeddings.grad_norm(c), 0); },
      [&](const Context& c) { model.embedding->embeddings.scale_grad(2, c); },
      [&](const Context& c) { scale_grads(model, 0.5, c); },
      [&](const Context& c) { clip_grad_norm(model, 1e-3, c); },
      [&](const Context& c) { clip_grad_value(model, 1, c); },
      [&](const Context& c) { adam.step(c); },
      [&](const Context& c) { zero_grads(model, c); },
      [&](const Context& c) { clear_grads(model, c); }};

  CountingExecutor models, callers;
  Workspace workspace;
  model.set_context({.executor = &models});
  for (const Context& context : {Context{}, Context{.workspace = &workspace}, Context{.executor = &callers}}) {
    for (std::size_t i = 0; i < calls.size(); ++i) {
      calls[i](context);
      EXPECT_EQ(models.rounds() > 0, context.executor == nullptr) << "call " << i;
      EXPECT_EQ(callers.rounds() > 0, context.executor != nullptr) << "call " << i;
    }
  }
}

/// More weights and more pieces than one round takes, of both types, with dense parts, sparse parts and both.
struct ManyGradients : Module {
  ManyGradients() {
    Random random(2);
    for (int i = 0; i < 300; ++i) {
      const Index size = i % 30 == 0 ? 1'000'003 : random.between(0, 9000);
      Parameter<float>& weights = dense.emplace_back(1, size).weights;
      if (i % 7 == 1) continue;
      const auto gradient = weights.edit_grad();
      std::generate_n(gradient.data(), size, [k = i]() mutable { return static_cast<float>(k++ % 1009) / 997; });
    }
    wide.edit_grad().eigen() = random.matrix<double>(wide.rows(), wide.cols());
    tied.edit_grad().eigen() = random.matrix(tied.rows(), tied.cols());
    Keys ids;
    for (int i = 0; i < 3000; ++i) ids.push_back(random.between(0, tied.rows() - 1));
    for (Parameter<float>* table : {&tied, &sparse}) table->sparse_grad().accumulate(ids, random.matrix(3000, 37));
  }

  /// Of each weight, the sum of its dense and sparse parts, row after row.
  [[nodiscard]] std::vector<double> gradients() {
    std::vector<double> all;
    for_each_parameter([&](auto& parameter) {
      const std::size_t first = all.size();
      all.insert(all.end(), parameter.grad().data(), parameter.grad().data() + parameter.size());
      const auto& rows = parameter.sparse_grad();
      for (Index i = 0; i < rows.values().size(); ++i) {
        const Index place = rows.ids()[i / rows.cols()] * rows.cols() + i % rows.cols();
        all[first + static_cast<std::size_t>(place)] += rows.values().data()[i];
      }
    });
    return all;
  }

  TrackedVector<DenseModel> dense{*this, "dense"};
  Parameter<double> wide{*this, "wide", 301, 129};
  Parameter<float> tied{*this, "tied", 5000, 37}, sparse{*this, "sparse", 5000, 37};
};

TEST(GradientsOnThreads, HaveTheBitsOfOneThread) {
  const auto results = [](Executor* executor) {
    ManyGradients model;
    model.set_context({.executor = executor});
    Sgd sgd(model, {.learning_rate = 1});
    std::vector<double> all{clip_grad_norm(model, 100), model.tied.grad_norm(), model.wide.grad_norm()};
    sgd.step();
    all.insert(all.end(), model.tied.value().data(), model.tied.value().data() + model.tied.size());
    clip_grad_value(model, 0.03);
    all.push_back(squared_grad_norm(model));
    all.insert(all.end(), model.tied.grad().data(), model.tied.grad().data() + model.tied.size());
    zero_grads(model);
    EXPECT_EQ(squared_grad_norm(model, {}), 0);
    return all;
  };
  const std::vector<double> serial = results(nullptr);
  CrowdExecutor crowd;
  ThreadPool pool(3);
  EXPECT_TRUE(results(&crowd) == serial);
  EXPECT_TRUE(results(&pool) == serial);
}

TEST(GradientsOnThreads, ReachEachElementOnceAndAllocateNothing) {
  ThreadPool pool(5);
  ManyGradients model;
  model.set_context({.executor = &pool});
  std::vector<double> expected = model.gradients();
  long double squares = 0;
  for (double& value : expected) {
    squares += value * value;
    value *= -2;
  }
  EXPECT_NEAR(squared_grad_norm(model) / static_cast<double>(squares), 1, 1e-9);
  scale_grads(model, -2);
  EXPECT_TRUE(model.gradients() == expected);
  const auto clip_and_clear = [&] {
    clip_grad_norm(model, 1);
    zero_grads(model);
  };
  EXPECT_EQ(allocations_when_warm(clip_and_clear), 0);
}

TEST(GradientsOnThreads, EachPassOverAModelIsOneRound) {
  Holder model;
  for (int i = 0; i < 20; ++i) {
    const auto part = std::make_shared<DenseModel>(100, 100);
    part->weights.edit_grad().eigen().setOnes();
    model.parts.push_back(part);
  }
  CountingExecutor executor;
  model.set_context({.executor = &executor});
  EXPECT_EQ(clip_grad_norm(model, 1), std::sqrt(200'000));
  EXPECT_EQ(executor.rounds(), 2);
  clear_grads(model);
  EXPECT_EQ(executor.rounds(), 1);
}

}  // namespace
}  // namespace trainkern::test
