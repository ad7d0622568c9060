// The cells on the device, against the host's standard backend and Keras.

#include "cuda/device.hpp"
#include "rnn/keras.hpp"

namespace trainkern::test {
namespace {

using CudaRnn = OnDevice;
RUN_ON_DEVICE(CudaRnn);

std::vector<cuda::DropoutMask> masks_on_device(const std::vector<DropoutMask>& masks, const cuda::Context& context) {
  std::vector<cuda::DropoutMask> copies;
  for (const DropoutMask& mask : masks) copies.emplace_back(mask, context);
  return copies;
}

template <class T, class Cell>
Tensors solve_with(Cell cell, const Problem& problem, const cuda::Context& context) {
  Arguments<T> arguments(problem);
  Mirror on(context);
  const auto mirrored = [&](const RnnWeights<float>& w) {
    return cuda::RnnWeights<float>{on(w.kernel), on(w.recurrent_kernel), on(w.bias), on(w.recurrent_bias)};
  };
  cell.set_weights(mirrored(arguments.weights()), context);
  auto input_masks = masks_on_device(problem.input_masks, context);
  auto recurrent_masks = masks_on_device(problem.recurrent_masks, context);
  cuda::RnnTape<T> tape;
  const RnnForward<T> f = arguments.forward();
  cell.forward({on(f.x), on(f.y), on(f.h0), on(f.c0), on(f.h), on(f.c), on(f.lengths), on(f.valid), on(f.reset),
                input_masks, recurrent_masks, f.training},
               tape, context);
  if (problem.training) {
    for (auto* masks : {&input_masks, &recurrent_masks}) {
      for (cuda::DropoutMask& mask : *masks) mask.redraw({99, 0}, context);  // the tape has its own copies
    }
    const RnnBackward<T> b = arguments.backward();
    cell.backward({on(b.d_y), on(b.d_x), on(b.d_h), on(b.d_c), on(b.d_h0), on(b.d_c0), mirrored(b.d_weights)}, tape,
                  context);
  }
  on.bring_back();
  return arguments.results();
}

template <class T = float>
Tensors solve_on_device(const Problem& p, const cuda::Context& context) {
  if (p.is_lstm) return solve_with<T>(cuda::LstmCell<T>(p.inputs, p.units, p.options), p, context);
  return solve_with<T>(cuda::GruCell<T>(p.inputs, p.units, p.options), p, context);
}

TEST_P(CudaRnn, GivesTheResultsOfKeras) {
  expect_keras_results<float>([&](const Problem& problem) { return solve_on_device(problem, context); });
}

TEST_P(CudaRnn, FollowsTheHostUnderEveryOption) {
  Random random(1);
  for (int round = 0; round < 60; ++round) {
    SCOPED_TRACE(round);
    const Index steps = random.between(1, 5), batch = random.between(1, 9), inputs = random.pick({1, 8, 35});
    Problem problem = Problem::draw(random, steps, batch, inputs, round == 0 ? 300 : random.pick({1, 6, 33}));
    if (random.chance(0.5)) problem.vary_masks(random);
    problem.options.activation = random.pick({Activation::tanh, Activation::tanh, Activation::linear});
    problem.training = random.chance(0.85);
    problem.spoil_padding();
    expect_results(solve_on_device(problem, context), solve<float>(problem, Backend::standard), 2e-5);
  }
}

TEST_P(CudaRnn, InFullPrecisionSixteenBitSequencesAreRoundedOnce) {
  context.precision = Precision::full;
  Random random(2);
  for (int round = 0; round < 6; ++round) {
    Problem problem = Problem::draw(random, 3, 4, 9, 10);
    for (const char* name : {"x", "d_y"}) {
      if (problem.tensors.contains(name))
        problem.tensors[name] = converted<double>(converted<Eigen::bfloat16>(problem.tensors[name]));
    }
    const Tensors expected = solve<float>(problem, Backend::standard);
    for (const auto& [name, value] : solve_on_device<Eigen::bfloat16>(problem, context))
      EXPECT_TRUE(close_doubles(value, expected.at(name), name == "y" || name == "d_x" ? 0x1p-8 : 2e-5)) << name;
  }
}

/// The results have a share of `bound` as their error, and the state shows that the operands were rounded.
template <class T>
void expect_rounded_products(const cuda::Context& context, double bound) {
  Random random(7);
  int rounded = 0;
  for (int round = 0; round < 16; ++round) {
    SCOPED_TRACE(round);
    Problem problem = Problem::draw(random, random.between(2, 6), random.between(2, 9), random.pick({8, 35}), 24);
    if (round % 2 == 0) problem.vary_masks(random);
    problem.options.activation = Activation::tanh;  // a kink would turn a rounding into another slope
    problem.options.recurrent_activation = Activation::sigmoid;
    for (const char* name : {"x", "d_y"}) {
      if (problem.tensors.contains(name))
        problem.tensors[name] = converted<double>(converted<T>(problem.tensors[name]));
    }
    problem.spoil_padding();
    const Tensors expected = solve<float>(problem, Backend::standard), results = solve_on_device<T>(problem, context);
    expect_results(results, expected, bound);
    rounded += close_doubles(results.at("h"), expected.at("h"), 2e-5) ? 0 : 1;
  }
  EXPECT_GT(rounded, 8);
}

TEST_P(CudaRnn, HalfCellsThatMayRoundMultiplyOnTheTensorCores) {
  context.precision = Precision::bf16;
  expect_rounded_products<Eigen::half>(context, 4e-3);
}

TEST_P(CudaRnn, ByDefaultHalfCellsKeepGradientsThatAreTooSmallForHalf) {
  Random random(9);
  for (int round = 0; round < 6; ++round) {
    SCOPED_TRACE(round);
    Problem problem = Problem::draw(random, 3, 4, 9, 10);
    problem.tensors["x"] = converted<double>(converted<Eigen::half>(problem.tensors["x"]));
    problem.tensors.erase("d_y");
    problem.tensors.erase("d_c");
    problem.tensors["d_h"] = Matrix<double>::Constant(4, 10, 1e-9);
    const Tensors expected = solve<float>(problem, Backend::standard);
    const Tensors results = solve_on_device<Eigen::half>(problem, context);
    const Matrix<double> d_kernel = results.at("d_kernel") * 1e9, expected_d_kernel = expected.at("d_kernel") * 1e9;
    EXPECT_GT(expected_d_kernel.cwiseAbs().maxCoeff(), 0.01);
    EXPECT_TRUE(close_doubles(d_kernel, expected_d_kernel, 2e-5));
  }
}

TEST_P(CudaRnn, Bf16CellsAndFloatOnesThatMayRoundMultiplyOnTheTensorCores) {
  if (!has_bf16_cores()) GTEST_SKIP() << "this GPU has no tensor cores for bf16";
  expect_rounded_products<Eigen::bfloat16>(context, 3e-2);
  context.precision = Precision::bf16;
  expect_rounded_products<float>(context, 3e-2);
}

TEST_P(CudaRnn, APassNeedsThePrecisionOfItsWeights) {
  const cuda::Matrix<__half> x(6, 2);
  const cuda::Matrix<float> kernel(2, 8);
  cuda::LstmCell<__half> cell(2, 2);
  cuda::RnnTape<__half> tape;
  cell.set_weights({kernel, kernel}, context);
  cell.forward({.x = cuda::time_major(x, 2)}, tape, context);
  context.precision = Precision::bf16;
  EXPECT_REFUSED("set under another precision", cell.forward({.x = cuda::time_major(x, 2)}, context));
  EXPECT_REFUSED("set under another precision", cell.backward({}, tape, context));
}

TEST_P(CudaRnn, TheLastOutputAndItsGradientFollowTheHost) {
  Random random(8);
  const Matrix<float> x = random.matrix(9, 2), kernel = random.matrix(2, 6), d_last = random.matrix(3, 2);
  const std::vector<int> lengths{3, 0, 2};
  Matrix<float> last(3, 2), d_x(9, 2), expected_last(3, 2), expected_d_x(9, 2);
  GruCell<float> host(2, 2);
  RnnTape<float> host_tape;
  host.set_weights({.kernel = kernel, .recurrent_kernel = kernel});
  host.forward({.x = time_major(x, 3), .lengths = lengths, .last = expected_last}, host_tape);
  host.backward({.d_x = time_major(expected_d_x, 3), .d_last = d_last}, host_tape);

  Mirror on(context);
  cuda::GruCell<float> cell(2, 2);
  cuda::RnnTape<float> tape;
  cell.set_weights({.kernel = on(kernel), .recurrent_kernel = on(kernel)}, context);
  cell.forward({.x = cuda::time_major(on(x), 3), .lengths = on.vector(lengths), .last = on(last)}, tape, context);
  cell.backward({.d_x = cuda::time_major(on(d_x), 3), .d_last = on(d_last)}, tape, context);
  on.bring_back();
  EXPECT_TRUE(close(last, expected_last, 2e-5));
  EXPECT_TRUE(close(d_x, expected_d_x, 2e-5));
}

TEST_P(CudaRnn, NoStepsCarryTheStateThrough) {
  const Matrix<float> values = Random(3).matrix(2, 2);
  const cuda::Matrix<float> kernel = uploaded(Random(4).matrix(2, 6)), d_kernel(2, 6), d_recurrent_kernel(2, 6);
  const cuda::Matrix<float> given = uploaded(values), h(2, 2), d_h0(2, 2);
  cuda::GruCell<float> cell(2, 2);
  cuda::RnnTape<float> tape;
  cell.set_weights({.kernel = kernel, .recurrent_kernel = kernel}, context);
  cell.forward({.x = {nullptr, 0, 2, 2, 0, 0}, .h0 = given, .h = h}, tape, context);
  cell.backward({.d_h = given, .d_h0 = d_h0, .d_weights = {d_kernel, d_recurrent_kernel}}, tape, context);
  EXPECT_TRUE(same_bits(downloaded(h), values));
  EXPECT_TRUE(same_bits(downloaded(d_h0), values));
  EXPECT_TRUE(close(downloaded(d_kernel), Matrix<float>(Matrix<float>::Zero(2, 6)), 0));
  cell.forward({.x = {nullptr, 3, 0, 2, 0, 0}}, tape, context);
  cell.backward({}, tape, context);
}

TEST_P(CudaRnn, ABadLengthStopsTheForwardAndItsBackward) {
  Random random(5);
  const Matrix<float> sequence = random.matrix(6, 2), weights = random.matrix(2, 8);
  const cuda::Matrix<float> x = uploaded(sequence), y = uploaded(sequence), d_x = uploaded(sequence);
  const cuda::Matrix<float> kernel = uploaded(weights), d_kernel = uploaded(weights), d_recurrent_kernel(2, 8);
  const cuda::Vector<int> bad = uploaded(std::vector{3, 4}), good = uploaded(std::vector{3, 1});
  cuda::LstmCell<float> cell(2, 2);
  cuda::RnnTape<float> tape;
  cell.set_weights({.kernel = kernel, .recurrent_kernel = kernel}, context);
  cell.forward({.x = cuda::time_major(x, 2), .y = cuda::time_major(y, 2), .lengths = bad}, tape, context);
  cell.forward({.x = cuda::time_major(x, 2), .lengths = good}, context);
  cell.backward(
      {.d_y = cuda::time_major(x, 2), .d_x = cuda::time_major(d_x, 2), .d_weights = {d_kernel, d_recurrent_kernel}},
      tape, context);
  EXPECT_REFUSED("cuda::LstmCell::forward: lengths[1] is 4, but must lie in [0, 3]", cuda::synchronize(context));
  EXPECT_TRUE(same_bits(downloaded(y), sequence));
  EXPECT_TRUE(same_bits(downloaded(d_x), sequence));
  EXPECT_TRUE(same_bits(downloaded(d_kernel), weights));
}

TEST_P(CudaRnn, RefusesWhatTheHostDoes) {
  const cuda::Matrix<float> x(6, 2), kernel(2, 8);
  const cuda::DropoutMask narrow(2, 1, {}, context);
  const cuda::RnnForward<float> call{.x = cuda::time_major(x, 2)};
  cuda::LstmCell<float> cell(2, 2);
  cuda::RnnTape<float> tape;
  EXPECT_REFUSED("cuda::LstmCell: units is 0", cuda::LstmCell<float>(1, 0));
  EXPECT_REFUSED("no gelu_tanh or silu", cuda::LstmCell<float>(1, 1, {.activation = Activation::silu}));
  EXPECT_REFUSED("the weights were never set", cell.forward(call, context));
  EXPECT_REFUSED("recurrent_kernel is 6 x 2, but must be 2 x 8", cell.set_weights({kernel, x}, context));
  cell.set_weights({kernel, kernel}, context);
  EXPECT_REFUSED("input_masks has a mask of 2 x 1",
                 cell.forward({.x = call.x, .input_masks = {&narrow, 1}}, tape, context));
  EXPECT_REFUSED("y overlaps x", cell.forward({.x = call.x, .y = cuda::time_major(x, 2)}, context));
  EXPECT_REFUSED("the tape is empty", cell.backward({}, tape, context));
  cell.forward(call, tape, context);
  cell.set_weights({kernel, kernel}, context);
  EXPECT_REFUSED("the tape is stale", cell.backward({}, tape, context));
  cuda::synchronize(context);
}

TEST_P(CudaRnn, TheCacheDrawsTheMasksOfTheHostOnceASequence) {
  const RnnDropout options{.dropout = 0.5, .recurrent_dropout = 0.25, .mask_count = 3};
  RnnMaskCache host(options, SeedGenerator(1));
  cuda::RnnMaskCache device(options, SeedGenerator(1));
  const Matrix<float> values = Random(6).matrix(4, 40);
  const cuda::Matrix<float> x = uploaded(values), out(4, 40);
  Matrix<float> expected(4, 40);
  for (int sequence = 0; sequence < 2; ++sequence) {
    const auto on_host = host.sequence();
    const auto on_device = device.sequence();
    for (std::size_t step = 0; step < 3; ++step) {
      host.input_masks(4, 40)[step].apply(values, expected);
      host.recurrent_masks(4, 40)[step].apply(expected, expected);
      device.input_masks(4, 40, context)[step].apply(x, out, context);
      device.recurrent_masks(4, 40, context)[step].apply(out, out, context);
      EXPECT_TRUE(same_bits(downloaded(out), expected));
    }
  }
}

}  // namespace
}  // namespace trainkern::test
