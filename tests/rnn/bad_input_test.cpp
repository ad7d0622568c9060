#include <utility>
#include <vector>

#include "rnn/rig.hpp"
#include "support/errors.hpp"

namespace trainkern::test {
namespace {

TEST(RnnBackend, AutomaticFusesWhereItCanAndARefusalSaysWhy) {
  EXPECT_EQ(GruCell<float>(2, 3).backend(), Backend::fused);
  EXPECT_EQ(GruCell<double>(2, 3).backend(), Backend::standard);
  EXPECT_EQ(LstmCell<float>(2, 3, {.backend = Backend::standard}).backend(), Backend::standard);
  EXPECT_EQ(LstmCell<float>(2, 3, {.activation = Activation::relu}).backend(), Backend::standard);
  EXPECT_REFUSED("float only", LstmCell<double>(2, 3, {.backend = Backend::fused}));
  EXPECT_REFUSED("needs tanh", LstmCell<float>(2, 3, {.activation = Activation::relu, .backend = Backend::fused}));
  EXPECT_REFUSED("needs sigmoid",
                 GruCell<float>(2, 3, {.recurrent_activation = Activation::hard_sigmoid, .backend = Backend::fused}));
}

TEST(RnnInput, BadSizesAndWeightsAreRefusedAndKeepTheOldWeights) {
  EXPECT_REFUSED("units is 0", LstmCell<float>(2, 0));
  EXPECT_REFUSED("overflows", LstmCell<float>(2, Index{1} << 40));
  Rig rig;
  rig.cell.forward(rig.forward, rig.tape);
  const RnnWeights<float> w = rig.arguments.weights();
  EXPECT_REFUSED("recurrent_kernel is required", rig.cell.set_weights({.kernel = w.kernel}));
  EXPECT_REFUSED("LstmCell::set_weights: kernel is 21 x 84, but must be 19 x 84",
                 rig.cell.set_weights({w.recurrent_kernel, w.recurrent_kernel}));
  EXPECT_REFUSED("only a GRU with reset_after", rig.cell.set_weights({w.kernel, w.recurrent_kernel, w.bias, w.bias}));
  rig.cell.backward(rig.backward, rig.tape);
  expect_results(rig.arguments.results(), solve<float>(rig.problem, Backend::fused), 0);
}

TEST(RnnInput, ForwardChecksBeforeItWrites) {
  Rig rig;
  const auto with = [&](auto change) {
    RnnForward<float> arguments = rig.forward;
    change(arguments);
    rig.cell.forward(arguments, rig.tape);
  };
  const std::vector<int> fine{6, 0, 1, 2}, too_long{6, 0, 1, 7}, negative{-1, 0, 0, 0};
  const Matrix<bool> valid = Matrix<bool>::Constant(24, 1, true);
  Matrix<float> unsized;
  EXPECT_REFUSED("x is required", with([](auto& a) { a.x = {}; }));
  EXPECT_REFUSED("x has 21 features, but the cell has 19 inputs", with([](auto& a) { a.x = a.y; }));
  EXPECT_REFUSED("h is 0 x 0, but must be 4 x 21", with([&](auto& a) { a.h = unsized; }));
  EXPECT_REFUSED("lengths[3] is 7, but must lie in [0, 6]", with([&](auto& a) { a.lengths = too_long; }));
  EXPECT_REFUSED("lengths[0] is -1", with([&](auto& a) { a.lengths = negative; }));
  EXPECT_REFUSED("both lengths and valid", with([&](auto& a) {
                   std::tie(a.lengths, a.valid) = std::pair(VectorView<const int>(fine), time_major(valid, 4));
                 }));
  EXPECT_REFUSED("reset is 4 x 6 x 1", with([&](auto& a) { a.reset = time_major(valid, 6); }));
  EXPECT_REFUSED("input_masks has 3 masks", with([](auto& a) { a.input_masks = a.input_masks.first(3); }));
  EXPECT_REFUSED("recurrent_masks has a mask of 4 x 19", with([](auto& a) { a.recurrent_masks = a.input_masks; }));
  EXPECT_REFUSED("c overlaps h", with([](auto& a) { a.c = a.h; }));
  EXPECT_REFUSED("h overlaps c0", with([](auto& a) { a.c0 = a.h; }));
  EXPECT_REFUSED("y overlaps h0", with([](auto& a) { a.h0 = a.y.step(5); }));
  EXPECT_REFUSED("of y overlap each other", with([](auto& a) { a.y = {a.y.data(), 6, 4, 21, 0, 21}; }));
  EXPECT_REFUSED("never set", LstmCell<float>(19, 21).forward(rig.forward, rig.tape));
  EXPECT_TRUE(rig.tape.empty());
  for (const char* name : {"y", "h", "c"}) EXPECT_TRUE(rig.arguments.results().at(name).array().isNaN().all());
}

TEST(RnnInput, AGruHasNoC) {
  Rig rig;
  const RnnWeights<float> w = rig.arguments.weights();
  GruCell<float> gru(19, 21);
  gru.set_weights({w.kernel.eigen().leftCols(63), w.recurrent_kernel.eigen().leftCols(63)});
  EXPECT_REFUSED("only state is h", gru.forward(rig.forward));
}

TEST(RnnInput, ARefusedBackwardLeavesTheTapeUsable) {
  Rig rig;
  rig.cell.forward(rig.forward, rig.tape);
  const auto with = [&](auto change) {
    RnnBackward<float> arguments = rig.backward;
    change(arguments);
    rig.cell.backward(arguments, rig.tape);
  };
  EXPECT_REFUSED("d_y is 6 x 4 x 19", with([](auto& a) { a.d_y = a.d_x; }));
  EXPECT_REFUSED("d_weights.bias is absent", with([](auto& a) { a.d_weights.bias = {}; }));
  EXPECT_REFUSED("d_weights.recurrent_bias is given",
                 with([](auto& a) { a.d_weights.recurrent_bias = a.d_weights.bias; }));
  EXPECT_REFUSED("d_weights.bias overlaps d_weights.kernel",
                 with([](auto& a) { a.d_weights.bias = a.d_weights.kernel.row(2); }));
  EXPECT_REFUSED("d_h0 overlaps d_c", with([](auto& a) { a.d_c = a.d_h0; }));
  if (best_isa() != Isa::portable) {
    EXPECT_REFUSED("isa is portable, but the weights were packed for",
                   rig.cell.backward(rig.backward, rig.tape, {.isa = Isa::portable}));
  }
  rig.cell.backward(rig.backward, rig.tape);
  expect_results(rig.arguments.results(), solve<float>(rig.problem, Backend::fused), 0);
}

TEST(RnnInput, ATapeServesOneBackwardOfTheCellAndWeightsThatFilledIt) {
  Rig rig;
  EXPECT_REFUSED("empty or used up", rig.cell.backward(rig.backward, rig.tape));
  rig.cell.forward(rig.forward, rig.tape);
  EXPECT_REFUSED("another cell", LstmCell<float>(rig.cell).backward(rig.backward, rig.tape));
  LstmCell<float> moved = std::move(rig.cell);
  moved.backward(rig.backward, rig.tape);
  EXPECT_REFUSED("empty or used up", moved.backward(rig.backward, rig.tape));
  moved.forward(rig.forward, rig.tape);
  moved.set_weights(rig.arguments.weights());
  EXPECT_REFUSED("stale", moved.backward(rig.backward, rig.tape));
}

}  // namespace
}  // namespace trainkern::test
