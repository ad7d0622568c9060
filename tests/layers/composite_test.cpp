#include <vector>

#include "harness.hpp"

namespace trainkern::test {
namespace {

using TwoWayGru = Bidirectional<Gru<double>>;

/// Holds each gradient, along one random direction, to a central difference. make() gives the same layer each
/// time, and so the same masks.
template <class Make>
void expect_true_gradients(Make make) {
  Random random(1);
  const auto layer = make();
  const LayerRun start(*layer, 5, 3, random);
  const std::vector<int> lengths{5, 0, 3};
  Matrix<bool> starts = Matrix<bool>::Zero(5 * 3, 1);
  starts(2 * 3) = true;
  const auto loss_of = [&](auto& model, auto& run) {
    RecurrentForward<double> arguments = run.forward();
    arguments.lengths = lengths;
    arguments.starts = time_major(starts, 3);
    model.forward(arguments);
    return run.loss();
  };
  auto solved = start;
  loss_of(*layer, solved);
  layer->backward(solved.backward());

  const auto expect_slope = [&](const std::string& name, const Matrix<double>& gradient, auto shift) {
    const Matrix<double> direction = random.matrix<double>(gradient.rows(), gradient.cols(), 1e-6);
    double difference = 0;
    for (const double sign : {1, -1}) {
      const auto model = make();
      auto run = start;
      shift(*model, run, Matrix<double>(sign * direction));
      difference += sign * loss_of(*model, run);
    }
    EXPECT_NEAR(difference / 2e-6, gradient.cwiseProduct(direction).sum() / 1e-6, 1e-7) << name;
  };
  expect_slope("x", solved.d_x, [](Module&, auto& run, const Matrix<double>& by) { run.x += by; });
  expect_slope("h0", solved.d_h0, [](Module&, auto& run, const Matrix<double>& by) { run.h0 += by; });
  if (layer->c_size() > 0)
    expect_slope("c0", solved.d_c0, [](Module&, auto& run, const Matrix<double>& by) { run.c0 += by; });
  const auto parameters = layer->template named_parameters<double>();
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    expect_slope(parameters[i].first, parameters[i].second.grad().eigen(),
                 [i](Module& model, auto&, const Matrix<double>& by) {
                   model.named_parameters<double>()[i].second.edit().eigen() += by;
                 });
  }
}

TEST(Bidirectional, GradientsOfEachMergeMatchCentralDifferences) {
  for (const Merge merge : {Merge::concatenate, Merge::sum, Merge::average, Merge::multiply}) {
    expect_true_gradients([merge] {
      return std::make_unique<TwoWayGru>(2, 3, SeedGenerator(1),
                                         RecurrentOptions{.dropout = 0.2, .recurrent_dropout = 0.2}, merge);
    });
  }
}

TEST(Stacked, GradientsOfUnevenLayersMatchCentralDifferences) {
  expect_true_gradients([] {
    auto stack = std::make_unique<Stacked<Lstm<double>>>();
    stack->layers.emplace_back(2, 4, SeedGenerator(1), RecurrentOptions{.recurrent_dropout = 0.2});
    stack->layers.emplace_back(4, 3, SeedGenerator(2), RecurrentOptions{.reverse = true});
    stack->layers.emplace_back(3, 5, SeedGenerator(3), RecurrentOptions{.dropout = 0.2, .mask_count = 4});
    return stack;
  });
}

/// Its output is no state, and all their widths differ.
void cell_with_own_output(CellBuilder& cell) {
  const auto h = cell.state("h", 2), c = cell.state("c", 5);
  cell.update(h, tanh(cell.product("kernel", concatenate(cell.dropout(cell.input()), c), 2)));
  cell.update(c, tanh(cell.product("recurrent_kernel", cell.recurrent_dropout(h), 5)) * c);
  cell.output(tanh(cell.product("output", c, 3) + row_sum(cell.input())));
}

TEST(Stacked, GradientsOfTracedCellsMatchCentralDifferences) {
  const RecurrentOptions options{.dropout = 0.2, .recurrent_dropout = 0.2, .zoneout = 0.3};
  expect_true_gradients([&] {
    return std::make_unique<Stacked<Bidirectional<Recurrent<double>>>>(2, cell_with_own_output, 4, 1, SeedGenerator(1),
                                                                       options, Merge::multiply);
  });
  expect_true_gradients([&] {
    auto stack = std::make_unique<Stacked<Recurrent<double>>>();
    stack->layers.emplace_back(cells::projected_lstm(3), 2, 4, SeedGenerator(1), options);
    stack->layers.emplace_back(cells::simple_rnn, 3, 2, SeedGenerator(2), options);
    stack->layers.emplace_back(cell_with_own_output, 2, 1, SeedGenerator(3), options);
    return stack;
  });
}

TEST(Bidirectional, MergesWhatItsTwoLayersGive) {
  for (const Merge merge : {Merge::concatenate, Merge::sum, Merge::average, Merge::multiply}) {
    TwoWayGru both(2, 3, SeedGenerator(1), {}, merge);
    Random random(2);
    LayerRun run(both, 4, 2, random);
    const SequenceView<double> x = time_major(run.x, 2);
    both.forward({.x = x, .y = time_major(run.y, 2), .last = run.last});
    Matrix<double> ahead(8, 3), back(8, 3);
    both.forward_layer().forward({.x = x, .y = time_major(ahead, 2)});
    both.backward_layer().forward({.x = x, .y = time_major(back, 2)});
    const auto merged = [merge](const Matrix<double>& a, const Matrix<double>& b) -> Matrix<double> {
      if (merge == Merge::concatenate) return (Matrix<double>(a.rows(), 6) << a, b).finished();
      if (merge == Merge::multiply) return a.cwiseProduct(b);
      return (a + b) * (merge == Merge::average ? 0.5 : 1);
    };
    EXPECT_TRUE(close(run.y, merged(ahead, back), 1e-14));
    EXPECT_TRUE(close(run.last, merged(ahead.bottomRows(2), back.topRows(2)), 1e-14));
  }
}

TEST(Bidirectional, StartsSeparateSequencesInBothDirections) {
  TwoWayGru both(2, 3, SeedGenerator(1));
  Random random(3);
  randomize<double>(both, random);
  const Matrix<double> x = random.matrix<double>(6, 2);
  Matrix<bool> starts(6, 1);
  starts << true, false, true, true, false, false;
  Matrix<double> packed = nans<double>(6, 6), apart = packed;
  both.forward({.x = time_major(x, 1), .y = time_major(packed, 1), .starts = time_major(starts, 1)});
  for (const auto& [first, length] : {std::pair{0, 2}, {2, 1}, {3, 3}})
    both.forward(
        {.x = time_major(x.middleRows(first, length), 1), .y = time_major(apart.middleRows(first, length), 1)});
  EXPECT_TRUE(close(packed, apart, 1e-14));
}

TEST(Bidirectional, PaddingAnywhereChangesNoFinalStateEvenIfItHoldsNaN) {
  Bidirectional<Lstm<float>> both(2, 3, SeedGenerator(1));
  Random random(4);
  randomize<float>(both, random);
  const Matrix<float> two = random.matrix(2, 2);
  Matrix<float> x = nans(3 * 4, 2), h = nans(3, 6), expected = nans(1, 6);
  Matrix<bool> valid(3 * 4, 1);
  valid << true, true, false, false, false, false, true, true, true, false, false, true;
  for (Index row = 0, used = 0; row < 12; ++row)
    if (valid(row)) x.row(row) = two.row(used++ % 2);
  both.forward({.x = batch_major(x, 3), .h = h, .valid = batch_major(valid, 3)});
  both.forward({.x = time_major(two, 1), .h = expected});
  for (Index sample = 0; sample < 3; ++sample) EXPECT_TRUE(close(h.row(sample), expected, 1e-6));
}

TEST(Stacked, TakesCallsWithoutStepsOrSamples) {
  Stacked<TwoWayGru> stack(2, 2, 3, SeedGenerator(1), {.dropout = 0.1});
  Random random(5);
  for (const Index batch : {0, 2}) {
    LayerRun run(stack, 0, batch, random);
    run.d_last.setZero();
    stack.forward(run.forward());
    stack.backward(run.backward());
    EXPECT_TRUE(same_bits(run.h, run.h0));
    EXPECT_TRUE(same_bits(run.d_h0, run.d_h));
  }
}

TEST(Stacked, TwoTapesLetItRunTwiceBeforeBackward) {
  Stacked<TwoWayGru> stack(2, 2, 3, SeedGenerator(1), {}, Merge::multiply);
  Random random(6);
  LayerRun first(stack, 4, 2, random), second(stack, 3, 5, random), alone = first;
  stack.forward(alone.forward());
  stack.backward(alone.backward());

  Stacked<TwoWayGru>::Tape tape;
  stack.forward(first.forward(), tape);
  stack.forward(second.forward());
  stack.forward({.x = time_major(second.x, 5), .last = second.last, .training = false}, tape);
  stack.backward(second.backward());
  stack.backward(first.backward(), tape);
  EXPECT_TRUE(same_bits(first.d_x, alone.d_x));
  EXPECT_REFUSED("the tape is used up", stack.backward(first.backward(), tape));
}

TEST(Stacked, AnUpperLayersCarriedStateRefusesABatchBeforeALowerLayerWrites) {
  Stacked<Lstm<double>> stack(1, 2, 3, SeedGenerator(1));
  stack.layers.emplace_back(3, 3, SeedGenerator(2), RecurrentOptions{.stateful = true});
  Random random(8);
  LayerRun run(stack, 4, 2, random);
  stack.forward({.x = time_major(run.x, 4)});
  EXPECT_REFUSED("call reset_state()", stack.forward({.x = time_major(run.x, 2), .h = run.h}));
  EXPECT_TRUE(run.h.array().isNaN().all());
  stack.reset_state();
  stack.forward({.x = time_major(run.x, 2), .h = run.h});
  EXPECT_TRUE(run.h.allFinite());
}

TEST(Stacked, RefusesATapeFromBeforeItsLayersChanged) {
  Stacked<Lstm<float>> stack(3, 2, 2, SeedGenerator(1));
  const Matrix<float> x = Random(1).matrix(4, 2);
  stack.forward({.x = time_major(x, 2)});
  stack.layers.pop_back();
  EXPECT_REFUSED("the weights have changed", stack.backward({}));
  stack.forward({.x = time_major(x, 2)});
  stack.layers.pop_back();
  stack.layers.emplace_back(2, 2, SeedGenerator(2)).forward({.x = time_major(x, 2)});
  EXPECT_REFUSED("another cell or layer", stack.backward({}));
}

TEST(Stacked, RefusesBeforeAnyLayerWrites) {
  Stacked<TwoWayGru> stack(2, 2, 3, SeedGenerator(1));
  Random random(7);
  LayerRun run(stack, 4, 2, random);
  EXPECT_REFUSED("y is 4 x 2 x 2", stack.forward({.x = time_major(run.x, 2), .y = time_major(run.d_x, 2), .h = run.h}));
  EXPECT_TRUE(run.h.array().isNaN().all());

  stack.forward(run.forward());
  stack.layers[0].backward_layer().kernel().edit()(0, 0) = 1;
  EXPECT_REFUSED("the weights have changed", stack.backward(run.backward()));
  stack.forward(run.forward());
  stack.layers.emplace_back(5, 3, SeedGenerator(2));
  EXPECT_REFUSED("the weights have changed", stack.backward(run.backward()));
  EXPECT_TRUE(run.d_h0.array().isNaN().all());
  for (auto& [path, parameter] : stack.named_parameters<double>()) EXPECT_FALSE(parameter.has_grad()) << path;

  EXPECT_REFUSED("layer 2 takes 5 inputs, but layer 1 gives 6", stack.forward(run.forward()));
  EXPECT_REFUSED("there are no layers", Stacked<TwoWayGru>().forward(run.forward()));
  EXPECT_REFUSED("reverse is set", TwoWayGru(2, 3, SeedGenerator(1), {.reverse = true}));
}

}  // namespace
}  // namespace trainkern::test
