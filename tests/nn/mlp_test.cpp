#include <array>
#include <string>
#include <vector>

#include "checkpoint/scratch.hpp"
#include "plain.hpp"
#include "stored_case.hpp"
#include "support/all_or_nothing.hpp"
#include "support/bf16.hpp"
#include "support/errors.hpp"
#include "support/padded.hpp"
#include "support/plain_activation.hpp"

namespace trainkern::test {
namespace {

ISA_SUITE(Perceptron);
BF16_SUITE(PerceptronInBf16);
using PerceptronFiles = WithScratch;

/// out, d_x, and then the gradients of each layer's kernel and bias.
using MlpResults = std::vector<Matrix<double>>;

template <class T>
void add_gradients(Mlp<T>& mlp, MlpResults& results) {
  for (auto& [path, parameter] : mlp.template named_parameters<T>())
    results.push_back(converted<double>(parameter.grad()));
}

/// On strided views, which it spoils between the two calls.
template <class T>
MlpResults train_mlp(Mlp<T>& mlp, const Matrix<T>& x, const Matrix<T>& d_out, const Context& context = {}) {
  Padded<T> input(x), out(x.rows(), mlp.outputs());
  mlp.forward(input.view(), out.view(), context);
  MlpResults results{converted<double>(out.values())};
  input.view().eigen().setZero();
  out.view().eigen() = d_out;
  mlp.backward(out.view(), input.view(), context);
  results.push_back(converted<double>(input.values()));
  add_gradients(mlp, results);
  return results;
}

/// With the masks that the Mlp will draw next.
template <class T>
MlpResults plain_mlp(Mlp<T>& mlp, const Matrix<T>& x, const Matrix<T>& d_out) {
  const MlpOptions& options = mlp.options();
  RandomKey key = mlp.seeds().state();
  std::vector<Matrix<double>> inputs{converted<double>(x)}, slopes;
  for (Index i = 0; i < mlp.depth(); ++i) {
    const bool is_last = i + 1 == mlp.depth();
    const Activation activation = is_last ? options.last_activation : options.activation;
    Matrix<double> h = inputs.back().lazyProduct(converted<double>(mlp.layer(i).kernel().value())), slope = h;
    const DropoutMask mask(h.rows(), h.cols(), {.rate = is_last ? 0 : options.dropout, .key = key});
    ++key.stream;
    for (Index n = 0; n < h.size(); ++n) {
      const Index r = n / h.cols(), c = n % h.cols();
      const double sum = h(n) + (options.use_bias ? mlp.layer(i).bias().value()(0, c) : 0);
      const double factor = mask.kept(r, c) ? mask.scale() : 0;
      h(n) = factor * plain_activation(activation, sum);
      slope(n) = factor * plain_slope(activation, sum);
    }
    inputs.push_back(h);
    slopes.push_back(slope);
  }
  MlpResults results;
  Matrix<double> d = converted<double>(d_out);
  for (Index i = mlp.depth() - 1; i >= 0; --i) {
    d = d.cwiseProduct(slopes.data()[i]);
    Matrix<double> d_bias = Matrix<double>::Zero(1, d.cols());
    Matrix<double> d_kernel = Matrix<double>::Zero(inputs.data()[i].cols(), d.cols());
    for (Index r = 0; r < d.rows(); ++r) {
      d_bias += d.row(r);
      d_kernel += inputs.data()[i].row(r).transpose().lazyProduct(d.row(r));
    }
    if (options.use_bias) results.insert(results.begin(), d_bias);
    results.insert(results.begin(), d_kernel);
    d = Matrix<double>(d.lazyProduct(converted<double>(mlp.layer(i).kernel().value()).transpose()));
  }
  results.insert(results.begin(), {inputs.back(), d});
  return results;
}

template <class T>
void expect_plain_mlp(Random& random, const std::vector<Index>& sizes, Index rows, const MlpOptions& options,
                      const Context& context, double tolerance) {
  Mlp<T> mlp(sizes, SeedGenerator(random.bits()), options);
  for (Index i = 0; i < mlp.depth() && options.use_bias; ++i)
    mlp.layer(i).bias().edit().eigen() = random.matrix<T>(1, mlp.layer(i).outputs());
  const Matrix<T> x = random.matrix<T>(rows, mlp.inputs(), 2), d_out = random.matrix<T>(rows, mlp.outputs());
  const MlpResults expected = plain_mlp(mlp, x, d_out), actual = train_mlp(mlp, x, d_out, context);
  ASSERT_EQ(actual.size(), expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i)
    EXPECT_TRUE(close_at_scale(actual[i], expected[i], tolerance, 0.5)) << "result " << i;
}

TEST_P(Perceptron, MatchesThePlainTwin) {
  Random random(1);
  for (int trial = 0; trial < 96; ++trial) {
    SCOPED_TRACE(trial);
    std::vector<Index> sizes(static_cast<std::size_t>(random.between(2, 4)));
    for (Index& size : sizes) size = random.pick<Index>({1, 3, 8, 13, 16, 37, 70});
    const Index rows = random.pick<Index>({0, 1, 5, 9, 43});
    const MlpOptions options{.activation = all_activations[trial % 8],
                             .last_activation = random.chance(0.4) ? Activation::linear : all_activations[trial / 12],
                             .dropout = random.pick({0.0, 0.0, 0.0, 0.3, 0.3, 1.0}),
                             .use_bias = random.chance(0.8)};
    expect_plain_mlp<float>(random, sizes, rows, options, context(), 5e-6);
    if (trial % 3 == 0) expect_plain_mlp<double>(random, sizes, rows, options, context(), 1e-13);
  }
}

TEST_P(Perceptron, MatchesThePlainTwinOverManyBlocks) {
  Random random(2);
  const MlpOptions options{.activation = Activation::silu, .dropout = 0.25};
  expect_plain_mlp<float>(random, {11, 21, 9}, 801, options, context(), 5e-6);
  expect_plain_mlp<float>(random, {401, 211, 9}, 13, options, context(), 5e-6);
  expect_plain_mlp<float>(random, {2, 1101, 3}, 13, options, context(), 5e-6);
  expect_plain_mlp<float>(random, {9, 1101, 9}, 13, {.activation = Activation::tanh}, context(), 5e-6);
}

TEST_P(Perceptron, SkippingZerosMatchesThePlainTwinAndAllocatesNothingLater) {
  Random random(10);
  expect_plain_mlp<float>(random, {127, 131, 125, 9}, 71, {.dropout = 0.6}, context(), 5e-6);

  Mlp<float> mlp({127, 131}, SeedGenerator(1));
  Matrix<float> x = random.matrix(71, 127), out(71, 131);
  mlp.forward(x, out, context());
  const Matrix<float> among_dense_rows = out.topRows(1);
  x.bottomRows(70).setZero();
  const std::int64_t before = allocation_count();
  mlp.forward(x, out, context());
  EXPECT_EQ(allocation_count(), before);
  EXPECT_TRUE(same_bits(out.topRows(1), among_dense_rows));
}

TEST_P(PerceptronInBf16, RoundsOnlyWhereItIsPermitted) {
  Random random(3);
  const MlpOptions options{.activation = Activation::gelu, .dropout = 0.25};
  expect_plain_mlp<float>(random, {21, 37, 19, 1}, 45, options, context(), 2e-2);

  Mlp<float> mlp({21, 37, 19}, SeedGenerator(1));
  const Matrix<float> x = random.matrix(45, 21);
  Matrix<float> exact(45, 19), out(45, 19);
  mlp.evaluate(x, exact, {.isa = context().isa});
  mlp.set_context(context());
  mlp.forward(x, out);
  EXPECT_FALSE(same_bits(out, exact));
  for (const Index i : {0, 1}) mlp.layer(i).set_context({.precision = Precision::full});
  mlp.forward(x, out);
  EXPECT_TRUE(same_bits(out, exact));
}

TEST_P(Perceptron, MatchesPyTorchFromItsStateDict) {
  for (const auto& [name, activation] : torch_activations) {
    const auto stored = dense_case<float>(std::string("mlp_") + name);
    Mlp<float> mlp({3, 9, 4, 2}, SeedGenerator(1), {.activation = activation, .last_activation = activation});
    load_torch(stored.path(), mlp, {.prefix = std::string("mlp_") + name + ".state", .convert = true});
    const MlpResults results = train_mlp(mlp, stored["x"], stored["d_out"], context());
    stored.expect("out", results[0]);
    stored.expect("d_x", results[1]);
    for (std::size_t i = 0; i < 6; i += 2) {
      stored.expect("d_state." + std::to_string(i) + ".weight", Matrix<double>(results[2 + i].transpose()));
      stored.expect("d_state." + std::to_string(i) + ".bias", results[3 + i]);
    }
  }
}

struct Towers : Module {
  Tracked<Mlp<float>> mlp;
  explicit Towers(const MlpOptions& options, std::uint64_t seed = 1)
      : mlp(*this, "mlp", std::array{3, 9, 4, 2}, SeedGenerator(seed), options) {}
};

TEST_F(PerceptronFiles, PyTorchsNamesCountItsDropouts) {
  const auto stored = dense_case<float>("mlp_dropout");
  MlpOptions options{.activation = Activation::gelu, .last_activation = Activation::gelu, .dropout = 0.5};
  Towers trained(options);
  load_torch(stored.path(), *trained.mlp, {.prefix = "mlp_dropout.state", .convert = true});
  save_torch(file, trained);
  const ReferenceCase saved(file);
  EXPECT_EQ(saved.shape("mlp.3.weight"), (std::vector<Index>{4, 9}));
  EXPECT_TRUE(saved.has("mlp.6.bias"));

  options.dropout = 0;
  options.torch_stride = 3;
  Towers served(options, 2);
  load_torch(file, served);
  Matrix<float> out(5, 2);
  const Matrix<float> x = stored["x"];
  served.mlp->evaluate(x, out);
  stored.expect("out", out);
}

TEST_F(PerceptronFiles, ARunResumesToTheBit) {
  const Matrix<float> x = Random(4).matrix(20, 3);
  const auto train = [&](Towers& model, Adam& adam) {
    Matrix<float> out(20, 2);
    for (int step = 0; step < 3; ++step) {
      clear_grads(model);
      model.mlp->forward(x, out);
      model.mlp->backward(out, {});
      adam.step();
    }
    return out;
  };
  Towers first({.dropout = 0.3}), second({.dropout = 0.3}, 2);
  Adam first_adam(first), second_adam(second);
  train(first, first_adam);
  save(file, first, &first_adam);
  load(file, second, &second_adam);
  EXPECT_TRUE(same_bits(train(second, second_adam), train(first, first_adam)));
}

TEST_P(Perceptron, BitsAreTheSameOnAnyNumberOfThreads) {
  Random random(5);
  const Matrix<float> x = random.matrix(401, 67), d_out = random.matrix(401, 1);
  for (const MlpOptions& options : {MlpOptions{}, MlpOptions{.activation = Activation::gelu, .dropout = 0.2}}) {
    const auto results = [&](Executor* executor) {
      Mlp<float> mlp({67, 211, 59, 1}, SeedGenerator(1), options);
      mlp.set_context(context(executor));
      return train_mlp(mlp, x, d_out);
    };
    const MlpResults serial = results(nullptr);
    for_several_thread_counts([&](Executor* executor) { EXPECT_TRUE(results(executor) == serial); });
  }
}

TEST_P(Perceptron, EvaluationDropsNothingAndKeepsNoTape) {
  const Matrix<float> x = Random(6).matrix(8200, 5);
  Mlp<float> plain({5, 17, 9, 2}, SeedGenerator(1)), dropping({5, 17, 9, 2}, SeedGenerator(1), {.dropout = 0.5});
  Matrix<float> expected(8200, 2), out = nans(8200, 2);
  plain.forward(x, expected, context());
  const RandomKey key = dropping.seeds().state();
  Mlp<float>::Tape tape;
  dropping.set_training(false);
  dropping.forward(x, out, tape, context());
  EXPECT_TRUE(same_bits(out, expected));
  EXPECT_EQ(dropping.seeds().state(), key);
  EXPECT_EQ(tape.bytes(), 0);
  EXPECT_REFUSED("was an evaluation", dropping.backward(out, {}, tape));
}

TEST(PerceptronTapes, HoldOneForwardEachAndGradientsAddUp) {
  Random random(7);
  const Matrix<float> x = random.matrix(30, 9), d_out = random.matrix(30, 2);
  Mlp<float> whole({9, 20, 2}, SeedGenerator(1)), parts({9, 20, 2}, SeedGenerator(1));
  const MlpResults expected = train_mlp(whole, x, d_out);

  Matrix<float> out(30, 2), d_x(30, 9);
  Mlp<float>::Tape tape;
  parts.forward(x.topRows(11), out.topRows(11));
  parts.forward(x.bottomRows(19), out.bottomRows(19), tape);
  parts.evaluate(x, out);
  EXPECT_REFUSED("another Mlp", whole.backward(d_out.bottomRows(19), {}, tape));
  parts.backward(d_out.topRows(11), d_x.topRows(11));
  parts.backward(d_out.bottomRows(19), d_x.bottomRows(19), tape);
  MlpResults actual{converted<double>(out), converted<double>(d_x)};
  add_gradients(parts, actual);
  for (std::size_t i = 0; i < actual.size(); ++i) EXPECT_TRUE(close(actual[i], expected[i], 2e-6)) << i;
  EXPECT_REFUSED("used up", parts.backward(d_out.bottomRows(19), {}, tape));
}

TEST(PerceptronTraining, FrozenWeightsGetNoGradientAndTheOthersKeepTheirs) {
  Random random(8);
  const Matrix<float> x = random.matrix(30, 9), d_out = random.matrix(30, 11);
  Mlp<float> all({9, 20, 12, 11}, SeedGenerator(1)), some({9, 20, 12, 11}, SeedGenerator(1));
  const MlpResults expected = train_mlp(all, x, d_out);
  some.layer(0).set_trainable(false);
  some.layer(1).kernel().set_trainable(false);
  some.layer(2).bias().set_trainable(false);
  Matrix<float> out(30, 11), d_x(30, 9);
  some.forward(x, out);
  some.backward(d_out, {});
  EXPECT_FALSE(some.layer(0).bias().has_grad() || some.layer(1).kernel().has_grad() || some.layer(2).bias().has_grad());
  EXPECT_TRUE(close(some.layer(1).bias().grad(), expected[5], 1e-6));
  EXPECT_TRUE(close(some.layer(2).kernel().grad(), expected[6], 0));

  some.set_trainable(false);
  some.forward(x, out);
  some.backward(d_out, {});
  some.forward(x, out);
  some.backward(d_out, d_x);
  EXPECT_TRUE(close(d_x, expected[1], 0));
}

/// Its tape holds a small forward.
struct InterruptedMlp {
  InterruptedMlp() { mlp.forward(x.topRows(2), out.topRows(2)); }

  [[nodiscard]] std::vector<double> state() const {
    std::vector<double> all{out.sum(), d_x.sum(), static_cast<double>(seeds.state().stream)};
    mlp.for_each_trainable([&](const Trainable& weight) { all.push_back(weight.grad_norm()); });
    return all;
  }
  void forward() { mlp.forward(x, out); }
  void backward() { mlp.backward(x.topRows(2), d_x); }

  Mlp<float> mlp{{9, 40, 50, 9}, SeedGenerator(1), {.last_activation = Activation::tanh, .dropout = 0.2}};
  SeedGenerator& seeds = mlp.seeds();
  Matrix<float> x = Random(9).matrix(40, 9), out = Matrix<float>::Zero(40, 9), d_x = Matrix<float>::Zero(2, 9);
};

TEST(PerceptronTraining, CallsAreAllOrNothingAndWarmOnesDoNotAllocate) {
  EXPECT_TRUE(all_or_nothing<InterruptedMlp>([](InterruptedMlp& run) { run.forward(); }));
  EXPECT_TRUE(all_or_nothing<InterruptedMlp>([](InterruptedMlp& run) { run.backward(); }));
  EXPECT_TRUE(all_or_nothing<InterruptedMlp>([](InterruptedMlp& run) { run.mlp.evaluate(run.x, run.out); }));

  InterruptedMlp undisturbed;
  undisturbed.backward();
  for (std::int64_t number = 0;; ++number) {
    InterruptedMlp run;
    if (!under(FailingAllocation(number), [&] { run.forward(); }).threw) break;
    run.backward();
    ASSERT_EQ(run.state(), undisturbed.state()) << "the failure of allocation " << number << " changes the tape";
  }
  const auto step = [&] {
    undisturbed.mlp.evaluate(undisturbed.x, undisturbed.out);
    undisturbed.forward();
    undisturbed.mlp.backward(undisturbed.out, undisturbed.x);
  };
  EXPECT_EQ(allocations_when_warm(step), 0);
}

TEST(PerceptronChecks, RefuseBadArguments) {
  EXPECT_REFUSED("needs the inputs and", Mlp<float>({4}, SeedGenerator(1)));
  EXPECT_REFUSED("sizes[1] is 0", Mlp<float>({4, 0, 2}, SeedGenerator(1)));
  EXPECT_REFUSED("dropout is 2", Mlp<float>({4, 3, 2}, SeedGenerator(1), {.dropout = 2}));
  Mlp<float> mlp({4, 3, 4}, SeedGenerator(1));
  Matrix<float> x = Matrix<float>::Zero(5, 4), out = x;
  EXPECT_REFUSED("no layer 2", mlp.layer(2));
  EXPECT_REFUSED("needs a forward", mlp.backward(out, {}));
  EXPECT_REFUSED("Mlp::forward: x is 5 x 3, but must be 5 x 4", mlp.forward(x.leftCols(3), out));
  EXPECT_REFUSED("out overlaps x", mlp.forward(x, x));
  mlp.forward(x, out);
  EXPECT_REFUSED("d_out is 4 x 4, but must be 5 x 4", mlp.backward(out.topRows(4), {}));
  EXPECT_REFUSED("d_x overlaps d_out", mlp.backward(out, out));
  mlp.layer(1).bias().edit()(0, 0) = 1;
  EXPECT_REFUSED("weights have changed", mlp.backward(out, {}));
}

}  // namespace
}  // namespace trainkern::test
