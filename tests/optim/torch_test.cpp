#include <string>

#include "regression.hpp"

namespace trainkern::test {
namespace {

ISA_SUITE(AgainstPyTorch);

enum class Groups { none, set };

template <class Optimizer, class Options>
void expect_case(const std::string& name, const Options& options, Groups groups, Reset reset, const Context& context) {
  SCOPED_TRACE(name);
  Regression model;
  Optimizer optimizer(model, options);
  if (groups == Groups::set) set_groups(optimizer);
  Matrix<float> losses(1, Regression::steps);
  for (Index step = 0; step < Regression::steps; ++step) {
    reset(model, {});
    losses(0, step) = model.learn(step);
    optimizer.step(context);
  }
  constexpr double tolerance = 1e-5;
  EXPECT_TRUE(close(losses, Regression::stored().matrix(name + ".losses"), tolerance));
  for (const auto& [path, parameter] : model.named_parameters<float>())
    EXPECT_TRUE(close(parameter.value(), Regression::stored().matrix(name + "." + path), tolerance)) << path;
}

TEST_P(AgainstPyTorch, SgdFollowsSgd) {
  expect_case<Sgd>("sgd", SgdOptions{.learning_rate = 0.05}, Groups::none, clear_grads, context());
  expect_case<Sgd>("sgd_momentum", SgdOptions{.learning_rate = 0.02, .momentum = 0.9}, Groups::none, clear_grads,
                   context());
  expect_case<Sgd>("sgd_nesterov_groups",
                   SgdOptions{.learning_rate = 0.02, .momentum = 0.8, .nesterov = true, .weight_decay = 0.1},
                   Groups::set, clear_grads, context());
  expect_case<Sgd>("sgd_zeroed", SgdOptions{.learning_rate = 0.02, .momentum = 0.9, .weight_decay = 0.1}, Groups::none,
                   zero_grads, context());
}

TEST_P(AgainstPyTorch, AdagradFollowsAdagrad) {
  expect_case<Adagrad>("adagrad", AdagradOptions{.learning_rate = 0.1}, Groups::none, clear_grads, context());
  const AdagradOptions options{
      .learning_rate = 0.1, .weight_decay = 0.1, .initial_accumulator = 0.1, .learning_rate_decay = 0.05};
  expect_case<Adagrad>("adagrad_groups", options, Groups::set, clear_grads, context());
}

TEST_P(AgainstPyTorch, AdamFollowsAdamAdamWAndSparseAdam) {
  AdamOptions options{.learning_rate = 0.05, .epsilon = 1e-12, .epsilon_mode = EpsilonMode::torch_adam};
  expect_case<Adam>("adam", options, Groups::none, clear_grads, context());
  options.weight_decay = 0.1;
  expect_case<Adam>("adamw_groups", options, Groups::set, clear_grads, context());
  expect_case<Adam>("adamw_zeroed", options, Groups::set, zero_grads, context());
}

}  // namespace
}  // namespace trainkern::test
