// Update rules and clipping on the device, against the host's and the reference cases.

#include "cuda/device.hpp"
#include "support/case_options.hpp"
#include "trainkern/trainkern.hpp"

namespace trainkern::test {
namespace {

class CudaOptimizer : public OnDevice {
 protected:
  /// Every other step goes through a SparseGradient.
  template <class Options>
  void expect_steps_of_the_host(Random& random, const Options& options, std::string_view slot, double scale = 1) {
    const Index rows = random.between(2, 60), cols = random.pick({1, 7, 16, 37, 300});
    Matrix<float> expected = random.matrix(rows, cols);
    Padded<float> table(expected);
    LazyOptimizer<float, Options> host(rows, cols, options);
    cuda::LazyOptimizer<float, Options> device(rows, cols, options);
    host.set_padding_rows({rows - 1, 1});
    device.set_padding_rows({rows - 1, 1}, context);
    Mirror on(context);
    for (int step = 0; step < 4; ++step) {
      const std::vector<std::int64_t> ids =
          random_ids(random, random.pick({0, 1, 20, 150}), -1, random.pick<Index>({1, rows - 1}));
      const Matrix<float> grads = random.matrix(std::ssize(ids), cols, scale);
      const auto its_ids = uploaded(ids);
      const auto its_grads = uploaded(grads);
      host.set_learning_rate(0.05 / (1 + step));
      device.set_learning_rate(0.05 / (1 + step), context);
      host.step(expected, ids, grads);
      cuda::SparseGradient gradient(cols);
      cuda::gather_backward(on(table.view()), its_ids, its_grads, gradient, context);
      step % 2 == 0 ? device.step(on(table.view()), its_ids, its_grads, context)
                    : device.step(on(table.view()), gradient, context);
      cuda::synchronize(context);
    }
    on.bring_back();
    EXPECT_TRUE(close(table.values(), expected, 3e-6));
    EXPECT_TRUE(slot.empty() || close(downloaded(device.slot(slot)), host.slot(slot), 3e-6));
    EXPECT_EQ(device.step_count(context), 4);
  }
};
RUN_ON_DEVICE(CudaOptimizer);

TEST_P(CudaOptimizer, EveryRuleFollowsTheHost) {
  Random random(1);
  for (int round = 0; round < 8; ++round) {
    SCOPED_TRACE(round);
    const double decay = random.pick({0.0, 0.3}), momentum = random.pick({0.0, 0.9});
    const AdamOptions adam{.epsilon = 1e-2,
                           .weight_decay = decay,
                           .bias_correction = random.pick({BiasCorrection::global, BiasCorrection::per_row}),
                           .epsilon_mode = random.pick({EpsilonMode::tensorflow, EpsilonMode::torch_adam})};
    expect_steps_of_the_host(random, adam, "velocity");
    expect_steps_of_the_host(random, RowwiseAdagradOptions{.epsilon = 1e-2, .weight_decay = decay}, "accumulator");
    const AdagradOptions adagrad{.weight_decay = decay, .initial_accumulator = 0.1, .learning_rate_decay = 0.5};
    expect_steps_of_the_host(random, adagrad, "accumulator");
    expect_steps_of_the_host(random, SgdOptions{.momentum = momentum, .weight_decay = decay},
                             momentum > 0 ? "momentum" : "");
  }
}

TEST_P(CudaOptimizer, AdagradStepsByItsRateWhereSquaresUnderflow) {
  Random random(2);
  for (int round = 0; round < 3; ++round)
    expect_steps_of_the_host(random, RowwiseAdagradOptions{.epsilon = 1e-36}, "", 1e-28);
}

TEST_P(CudaOptimizer, LazyAdamGivesPyTorchsNumbers) {
  for (const ReferenceCase& c : reference_cases("lazy_adam")) {
    SCOPED_TRACE(c.name());
    const cuda::Matrix<float> table = uploaded(c.matrix<float>("table"));
    cuda::LazyAdam<float> adam(table.rows(), table.cols(), adam_of_case(c));
    adam.set_padding_rows(c.vector<std::int64_t>("padding_rows"), context);
    for (Index step = 0; step < c.integer("steps"); ++step) {
      const auto ids = uploaded(c.vector<std::int64_t>("ids." + std::to_string(step)));
      const auto grads = uploaded(c.matrix<float>("grads." + std::to_string(step)));
      adam.step(table, ids, grads, context);
      cuda::synchronize(context);
    }
    EXPECT_TRUE(close(downloaded(table), c.matrix("expected.table"), 3e-6));
    EXPECT_TRUE(close(downloaded(adam.momentum()), c.matrix("expected.momentum"), 3e-6));
    EXPECT_TRUE(close(downloaded(adam.velocity()), c.matrix("expected.velocity"), 3e-6));
  }
}

/// A difference in the last bit of a float rarely turns the same noise the other way.
template <class T>
void expect_rounding_of_the_host(const cuda::Context& context) {
  Random random(3);
  const AdamOptions options{.rounding_seed = 9};
  const std::vector<std::int64_t> ids{4, 0, 3, 1, 2};
  const Matrix<float> grads = random.matrix(5, 203);
  Matrix<T> expected = random.matrix<T>(5, 203), lazy = expected, whole = expected;
  Matrix<float> in_order(5, 203);
  for (Index i = 0; i < 5; ++i) std::copy_n(&grads(i, 0), 203, &in_order(ids.begin()[i], 0));
  LazyAdam<T> host(5, 203, options);
  cuda::LazyAdam<T> lazy_adam(5, 203, options);
  cuda::DenseAdam<T> dense_adam(5, 203, options);
  Mirror on(context);
  for (int step = 0; step < 2; ++step) {
    host.step(expected, ids, grads);
    lazy_adam.step(on(lazy), on.vector(ids), on(grads), context);
    dense_adam.step(on(whole), on(in_order), context);
  }
  on.bring_back();
  for (const Matrix<T>* result : {&lazy, &whole}) {
    Index different = 0;
    for (Index i = 0; i < expected.size(); ++i) different += (*result)(i) != expected(i) ? 1 : 0;
    EXPECT_LE(different, 3);
  }
}

TEST_P(CudaOptimizer, SixteenBitTablesAreRoundedWithTheNoiseOfTheHost) {
  expect_rounding_of_the_host<Eigen::half>(context);
  expect_rounding_of_the_host<Eigen::bfloat16>(context);
}

TEST_P(CudaOptimizer, AStoppedStepChangesNothing) {
  const Matrix<float> values = Random(4).matrix(3, 9);
  Matrix<float> grads = values;
  grads(0, 8) = grads(2, 8) = 1e19F;  // only the square of their sum overflows
  const cuda::Matrix<float> table = uploaded(values), large = uploaded(grads), not_numbers = uploaded(nans(3, 9));
  const auto twice = uploaded(std::vector<std::int64_t>{2, 0, 2}),
             outside = uploaded(std::vector<std::int64_t>{0, 1, 3});
  cuda::LazyAdam<float> lazy(3, 9);
  cuda::DenseAdam<float> whole(3, 9);
  lazy.step(table, outside, large, context);
  EXPECT_REFUSED("cuda::LazyAdam::step: ids[2] is 3", cuda::synchronize(context));
  lazy.step(table, twice, large, context);
  EXPECT_REFUSED(" in row 2, which is too large to step on", cuda::synchronize(context));
  whole.step(table, not_numbers, context);
  EXPECT_THROW(cuda::synchronize(context), NonFiniteGradient);

  EXPECT_TRUE(same_bits(downloaded(table), values));
  EXPECT_TRUE(close(downloaded(lazy.momentum()), Matrix<float>(Matrix<float>::Zero(3, 9)), 0));
  EXPECT_EQ(lazy.step_count(context) + whole.step_count(context), 0);
}

TEST_P(CudaOptimizer, OptionsAreCheckedAndCanChange) {
  EXPECT_REFUSED("cuda::LazyAdam: beta1 is 1", cuda::LazyAdam<float>(2, 2, {.beta1 = 1}));
  cuda::LazyOptimizer<float, SgdOptions> sgd(2, 2, {.learning_rate = 1, .weight_decay = 1});
  EXPECT_REFUSED("above 2 the weights grow", sgd.set_learning_rate(3, context));
  EXPECT_REFUSED("a padding row is 2", sgd.set_padding_rows({2}, context));
  EXPECT_REFUSED("table is 3 x 2, but must be 2 x 2",
                 sgd.step(cuda::Matrix<float>(3, 2), cuda::SparseGradient(2), context));
  EXPECT_FALSE(sgd.slot("momentum").given());
  sgd.set_step_count(7, context);
  sgd.set_options({.momentum = 0.5}, context);
  EXPECT_EQ(sgd.slot("momentum").size(), 4);
  EXPECT_EQ(sgd.step_count(context), 7);
}

TEST_P(CudaOptimizer, ClippingScalesDenseAndSparseGradientsAlike) {
  Random random(5);
  const Matrix<float> big = random.matrix(70, 45), rows = random.matrix(4, 3);
  const cuda::Matrix<float> whole = uploaded(big), d_out = uploaded(rows);
  const cuda::Vector<double> norm(1);
  const cuda::Vector<int> ids = uploaded(std::vector{1, -1, 0, 1});
  cuda::SparseGradient sparse(3);
  const cuda::GradientRef gradients[]{whole, sparse};
  cuda::gather_backward(d_out, ids, d_out, sparse, context);
  const Matrix<float> merged = dense(sparse, 2);
  const double expected =
      std::sqrt(detail::sum_of_squares(big.data(), big.size()) + detail::sum_of_squares(merged.data(), 6));

  cuda::clip_grad_norm(gradients, 2 * expected, norm, context);
  EXPECT_NEAR(downloaded(norm)[0], expected, 1e-12 * expected);
  EXPECT_TRUE(same_bits(downloaded(whole), big));
  cuda::clip_grad_norm(gradients, expected / 4, {}, context);
  EXPECT_TRUE(close(downloaded(whole), Matrix<float>(big / 4), 1e-6));
  EXPECT_TRUE(close(dense(sparse, 2), Matrix<float>(merged / 4), 1e-6));

  cuda::upload(nans(1, 45), whole.row(3), context);
  cuda::clip_grad_norm(gradients, 0, {}, context);
  EXPECT_THROW(cuda::synchronize(context), NonFiniteGradient);
  EXPECT_TRUE(close(dense(sparse, 2), Matrix<float>(merged / 4), 1e-6));
  const cuda::GradientRef repeated[]{whole, whole.row(1)};
  EXPECT_REFUSED("a gradient overlaps another", cuda::clip_grad_norm(repeated, 1, {}, context));
}

struct TwoKindsOfWeights : Module {
  Parameter<float> whole{*this, "whole", 3, 10};
  Parameter<float> table{*this, "table", 6, 10};
};

TEST_P(CudaOptimizer, AdamGoesOnFromTheHostAndTheHostFromIt) {
  Random random(6);
  const AdamOptions options{.learning_rate = 0.1, .bias_correction = BiasCorrection::per_row};
  TwoKindsOfWeights stays, travels;
  Adam staying(stays, options), travelling(travels, options);
  for (int step = 0; step < 6; ++step) {
    const Matrix<float> grads = random.matrix(3, 10);
    const std::vector<std::int64_t> ids = random_ids(random, 3, 0, 5);
    const auto step_on_host = [&](TwoKindsOfWeights& model, Adam& adam) {
      zero_grads(model);
      std::copy_n(grads.data(), grads.size(), model.whole.edit_grad().data());
      model.table.sparse_grad().accumulate(ids, grads);
      adam.step();
    };
    step_on_host(stays, staying);
    if (step % 2 == 1) {
      step_on_host(travels, travelling);
      continue;
    }
    cuda::DenseAdam<float> whole(3, 10, options);
    cuda::LazyAdam<float> lazy(6, 10, options);
    cuda::upload_state(travelling, travels.whole, whole, context);
    cuda::upload_state(travelling, travels.table, lazy, context);
    Mirror on(context);
    const auto weights = travels.whole.edit(), table = travels.table.edit();
    whole.step(on(weights.view()), on(grads), context);
    lazy.step(on(table.view()), on.vector(ids), on(grads), context);
    on.bring_back();
    cuda::download_state(whole, travelling, travels.whole, context);
    cuda::download_state(lazy, travelling, travels.table, context);
    EXPECT_REFUSED("the parameter is 6 x 10, but", cuda::download_state(whole, travelling, travels.table, context));
  }
  EXPECT_TRUE(close(travels.whole.value(), stays.whole.value(), 3e-6));
  EXPECT_TRUE(close(travels.table.value(), stays.table.value(), 3e-6));
  EXPECT_EQ(travelling.step_count(travels.table), 6);
}

TEST_P(CudaOptimizer, DenseStepsOnEitherSideCountForEveryRow) {
  const AdamOptions options{.bias_correction = BiasCorrection::per_row};
  const Matrix<float> grads = Random(7).matrix(6, 10);
  TwoKindsOfWeights model;
  Adam adam(model, options);
  cuda::LazyAdam<float> lazy(6, 10, options);
  const auto uploaded_counts = [&] {
    std::vector<std::int64_t> counts(6);
    cuda::upload_state(adam, model.table, lazy, context);
    cuda::download(lazy.row_counts(), counts, context);
    return counts;
  };

  for (int step = 0; step < 3; ++step) {
    clear_grads(model);
    std::copy_n(grads.data(), grads.size(), model.table.edit_grad().data());
    adam.step();
  }
  EXPECT_EQ(uploaded_counts(), (std::vector<std::int64_t>{3, 3, 3, 3, 3, 3}));

  clear_grads(model);
  model.table.sparse_grad().accumulate(std::vector<std::int64_t>{2}, grads.topRows(1));
  adam.step();
  cuda::DenseAdam<float> dense(6, 10, options);
  cuda::upload_state(adam, model.table, dense, context);
  cuda::Matrix<float> weights(6, 10);
  dense.step(weights, uploaded(grads), context);
  cuda::download_state(dense, adam, model.table, context);
  EXPECT_EQ(uploaded_counts(), (std::vector<std::int64_t>{4, 4, 5, 4, 4, 4}));
}

}  // namespace
}  // namespace trainkern::test
