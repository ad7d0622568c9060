// Each mistake in a definition throws at construction, and names the value.

#include "rnn/problem.hpp"
#include "support/errors.hpp"

namespace trainkern::test {
namespace {

/// With 3 inputs and 4 units.
RecurrentCell<float> build(const CellDefinition& definition, const RnnOptions& options = {}) {
  return {definition, 3, 4, options};
}

/// A sound cell that also does something else, with x and h at hand.
RecurrentCell<float> build_with(void (*more)(CellBuilder& cell, const CellValue& x, const CellValue& h)) {
  return build([more](CellBuilder& cell) {
    const auto h = cell.state("h", 4);
    cell.update(h, h + cell.product("kernel", cell.input(), 4));
    cell.output(h);
    more(cell, cell.input(), h);
  });
}

#define EXPECT_MISTAKE(message, ...)                                                                             \
  EXPECT_REFUSED(message, build_with([]([[maybe_unused]] CellBuilder& cell, [[maybe_unused]] const CellValue& x, \
                                        [[maybe_unused]] const CellValue& h) { static_cast<void>(__VA_ARGS__); }))

TEST(CellDefinitionMistake, WidthsThatDoNotFitAreNamedByTheirExpressions) {
  EXPECT_MISTAKE("the operands of + have unequal widths: input has 3 columns, and h has 4", x + h);
  EXPECT_MISTAKE("sigmoid(product(gates)[2:4]) has 2 columns, and h * 2 has 4",
                 max(sigmoid(split<3>(cell.product("gates", x, 6))[1]), h * 2));
  EXPECT_MISTAKE("cannot split tanh(h) of 4 columns into 3", split<3>(tanh(h)));
  EXPECT_MISTAKE("cannot take 2 columns from column 2 of input, which has 3", x.columns(2, 2));
  EXPECT_MISTAKE("cannot broadcast h of 4 columns", broadcast(h, 8));
  EXPECT_MISTAKE("u has 5 rows, but its operand h has 4 columns", cell.product(cell.matrix("u", 5, 2), h));
  EXPECT_MISTAKE("cannot take 3 columns from column 0 of u", cell.matrix("u", 4, 2).columns(0, 3));
  EXPECT_MISTAKE("heads has 3 blocks, which must divide", cell.block_product("heads", h, 6, 3));
  EXPECT_MISTAKE("zoneout have unequal widths: h has 4 columns, and input has 3", cell.zoneout(h, x, 0.1));
  EXPECT_MISTAKE("the state c has 2 columns, but its new value h has 4", cell.update(cell.state("c", 2), h));
  EXPECT_MISTAKE("the initialiser of b has 3 values", cell.bias("b", 4, {0, 1, 0}));
  EXPECT_MISTAKE("at least one value", concatenate(std::vector<CellValue>()));
}

TEST(CellDefinitionMistake, EachStateNeedsOneUpdateAndTheCellOneOutput) {
  EXPECT_MISTAKE("the state c is never updated", cell.state("c", 4));
  EXPECT_MISTAKE("the state h is updated twice", cell.update(h, h));
  EXPECT_MISTAKE("tanh(h) is no state", cell.update(tanh(h), h));
  EXPECT_MISTAKE("h[0:2] is no state", cell.update(h.columns(0, 2), h.columns(2, 2)));
  EXPECT_MISTAKE("input is a second output", cell.output(x));
  EXPECT_REFUSED("the cell has no output", build([](CellBuilder& /*cell*/) {}));
  EXPECT_REFUSED("the definition is empty", build({}));
}

TEST(CellDefinitionMistake, NamesAndSizesAreChecked) {
  EXPECT_MISTAKE("kernel is declared twice", cell.product("kernel", h, 4));
  EXPECT_MISTAKE("h is declared twice", cell.state("h", 4));
  EXPECT_MISTAKE("\"a.b\" is empty or has a dot", cell.vector("a.b", 4));
  EXPECT_MISTAKE("may not be called seeds", cell.vector("seeds", 4));
  EXPECT_MISTAKE("gain has the size 0", cell.vector("gain", 0));
  EXPECT_MISTAKE("overflows", cell.product("wide", h, Index{1} << 60));
  EXPECT_MISTAKE("the rate of zoneout is 1.5", cell.zoneout(h, h, 1.5));
  EXPECT_MISTAKE("the epsilon of normalize is -1", normalize(h, {.epsilon = -1}));
  EXPECT_MISTAKE("a number in the equations is NaN", h * std::nan(""));
  EXPECT_MISTAKE("torch_name is given bias", cell.torch_name("bias", "bias_ih"));
}

TEST(CellDefinitionMistake, AWeightOrAMaskWithoutEffectIsRefused) {
  EXPECT_MISTAKE("the weight gain reaches neither", h * cell.vector("gain", 4));
  EXPECT_MISTAKE("the weight u reaches neither", cell.product("u", h, 4));
  EXPECT_MISTAKE("dropout(input) reaches neither", cell.dropout(x));
  EXPECT_MISTAKE("zoneout() reaches neither", cell.zoneout(h, tanh(h), 0.5));
}

TEST(CellDefinitionMistake, AValueServesOnlyTheDefinitionThatMadeIt) {
  EXPECT_MISTAKE("before anything was assigned", h + CellValue());
  CellValue kept;
  build([&](CellBuilder& cell) { cell.output(kept = cell.input()); });
  EXPECT_REFUSED("after its definition has returned", tanh(kept));
  EXPECT_REFUSED("input belongs to the definition of another cell", build([](CellBuilder& outer) {
                   build([&](CellBuilder& inner) { inner.output(inner.input() + outer.input()); });
                 }));
}

TEST(CellDefinitionMistake, AnOptionThatTheEquationsIgnoreIsRefused) {
  EXPECT_REFUSED("never call CellBuilder::activation", build(cells::min_gru, {.activation = Activation::relu}));
  EXPECT_REFUSED("never call CellBuilder::recurrent_activation",
                 build(cells::simple_rnn, {.recurrent_activation = Activation::relu}));
  EXPECT_REFUSED("never call CellBuilder::reset_after", build(cells::augru, {.reset_after = false}));
  EXPECT_REFUSED("backend is fused", build(cells::min_gru, {.backend = Backend::fused}));
  EXPECT_REFUSED("zoneout_c is set, but this cell has no c", build(cells::min_gru, {.zoneout_c = 0.1}));
  EXPECT_REFUSED("zoneout is 2", build(cells::min_gru, {.zoneout = 2}));
  EXPECT_REFUSED("has no zoneout", LstmCell<float>(3, 4, {.backend = Backend::fused, .zoneout = 0.1}));
}

TEST(CellShape, HIsTheStateOfThatNameAndWeightsAreListedInOneOrder) {
  const RecurrentCell<float> cell = build([](CellBuilder& own) {
    const auto c = own.state("c", 2), n = own.state("n", 5), h = own.state("h", 7);
    own.update(c, c + own.vector("a", 2));
    own.update(n, own.product("z", own.recurrent_dropout(h), 5));
    own.update(h, own.product("b", own.dropout(own.input()), 7));
    own.output(own.input());
  });
  EXPECT_EQ(cell.state_size(), 7);
  EXPECT_EQ(cell.c_size(), 7);
  EXPECT_EQ(cell.outputs(), 3);
  EXPECT_EQ(cell.backend(), Backend::standard);
  std::string names;
  for (const CellWeight& weight : cell.weights()) names += weight.name;
  EXPECT_EQ(names, "bza");
  EXPECT_EQ(cell.weights()[0].initializer.kind, Initializer::Kind::glorot_uniform);
  EXPECT_EQ(cell.weights()[1].initializer.kind, Initializer::Kind::orthogonal);
  EXPECT_EQ(cell.input_mask_widths()[0], 3);
  EXPECT_EQ(cell.recurrent_mask_widths()[0], 7);
}

}  // namespace
}  // namespace trainkern::test
