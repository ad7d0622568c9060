#include <cmath>

#include "scratch.hpp"
#include "trainkern/dropout.hpp"

namespace trainkern::test {
namespace {

using Load = WithScratch;

struct Towers : Module {
  explicit Towers(float first) : encoder(*this, "encoder", first), other(*this, "encoder2", first + 100) {}
  Tracked<Affine<>> encoder, other;
};

TEST_F(Load, RestoresValuesAndRaisesVersions) {
  save(file, Affine(1));
  Affine model;
  const auto version = model.kernel.version();
  load(file, model);
  EXPECT_EQ(model.kernel.value()(1, 2), 6);
  EXPECT_EQ(model.bias.value()(0, 2), 9);
  EXPECT_GT(model.kernel.version(), version);
}

TEST_F(Load, NamesEveryFaultAtOnceAndChangesNothing) {
  Affine source(1, 3, 3);
  const Saved<int> extra(source, "extra"), count(source, "count");
  save(file, source);
  Affine model;
  const Parameter<float> gain(model, "gain", 1);
  const Saved<double> real_count(model, "count");
  const Snapshot before = snapshot(model);
  EXPECT_REFUSED(
      "the file does not fit the model:\n"
      "  kernel is 3 x 3 in the file, but must be 2 x 3\n"
      "  gain is missing from the file\n"
      "  count is I32 in the file, but must be F64\n"
      "  extra is unexpected",
      load(file, model));
  EXPECT_REFUSED("kernel is 3 x 3", load(file, model, nullptr, {.strict = false}));
  EXPECT_REFUSED("count is I32", load(file, model, nullptr, {.convert = true}));
  EXPECT_EQ(snapshot(model), before);
}

TEST_F(Load, APartialOneTakesWhatBothHaveAndTellsTheRest) {
  Affine source(1);
  const Saved<int> extra(source, "extra");
  save(file, source);
  Affine model;
  const Saved<int> own(model, "own", 7);
  std::vector<std::string> skipped;
  load(file, model, nullptr, {.strict = false, .skipped = &skipped});
  EXPECT_EQ(model.kernel.value()(0, 0), 1);
  EXPECT_EQ(*own, 7);
  EXPECT_EQ(skipped, (std::vector<std::string>{"own", "extra"}));
  EXPECT_REFUSED("no tensor of the file fits", load(file, model, nullptr, {.strict = false, .prefix = "typo"}));
}

TEST_F(Load, APrefixPicksOnePartOfTheFileWithItsOptimizerSlots) {
  Towers source(1);
  Adam adam(source);
  source.encoder->bias.edit_grad()(0, 1) = source.other->kernel.edit_grad()(0, 0) = 1;
  adam.step();
  save(file, source, &adam);
  for (const char* prefix : {"encoder", "encoder."}) {
    Affine part;
    Adam part_adam(part);
    load(file, part, &part_adam, {.prefix = prefix});
    EXPECT_EQ(snapshot(part), snapshot(*source.encoder));
    EXPECT_EQ(part_adam.step_count(part.bias), 1);
  }
}

TEST_F(Load, AnOptimizerOverOnePartOfTheModelResumes) {
  Towers source(1), model(0);
  Adam source_adam(*source.other), adam(*model.other);
  source.other->bias.edit_grad()(0, 1) = 1;
  source_adam.step();
  save(file, source, &source_adam);
  load(file, model, &adam);
  EXPECT_EQ(snapshot(model, &adam), snapshot(source, &source_adam));
  Adam wrong_part(*model.encoder);
  EXPECT_REFUSED("slots.encoder.bias.step_count is missing", load(file, model, &wrong_part));
}

TEST_F(Load, PassesOverAnOptimizerThatIsNotWantedButMissesOneThatIs) {
  Affine model(1);
  Adam adam(model);
  save(file, model, &adam);
  Affine plain;
  load(file, plain);
  EXPECT_EQ(snapshot(plain), snapshot(model));
  save(file, model);
  EXPECT_REFUSED("the file has no optimizer", load(file, model, &adam));
}

TEST_F(Load, ConvertsFloatingTypesOnlyWhenAsked) {
  const Affine<Eigen::half> source(1, 40, 50);
  save(file, source);
  Affine<double> model(0, 40, 50);
  EXPECT_REFUSED("kernel is F16 in the file, but must be F64 (or set LoadOptions::convert)", load(file, model));
  load(file, model, nullptr, {.convert = true});
  EXPECT_EQ(model.kernel.value().eigen(), source.kernel.value().eigen().cast<double>());
}

TEST_F(Load, AConversionRoundsOnce) {
  Affine<double> source(0, 3000, 3);
  const double tie = 1 + 0x1p-8;  // halfway between two values of bfloat16
  source.bias.edit().eigen() << tie, tie + 0x1p-40, -HUGE_VAL;
  save(file, source);
  Affine<Eigen::bfloat16> model(5, 3000, 3);
  load(file, model, nullptr, {.convert = true});
  EXPECT_EQ(model.bias.value().eigen().cast<float>(), Eigen::RowVector3f(1, 1 + 0x1p-7F, -HUGE_VALF));
  EXPECT_EQ(model.kernel.value().eigen(), source.kernel.value().eigen().cast<Eigen::bfloat16>());
}

TEST_F(Load, KeepsNanButRefusesAConversionThatOverflows) {
  Affine source(1);
  source.bias.edit().eigen() << NAN, 65519, 65520;
  save(file, source);
  Affine<Eigen::half> model(7);
  const Snapshot before = snapshot(model);
  EXPECT_REFUSED("bias cannot be converted: 65520 overflows F16", load(file, model, nullptr, {.convert = true}));
  EXPECT_EQ(snapshot(model), before);
  source.bias.edit()(0, 2) = -HUGE_VALF;
  save(file, source);
  load(file, model, nullptr, {.convert = true});
  const Eigen::RowVector3f bias = model.bias.value().eigen().cast<float>();
  EXPECT_TRUE(std::isnan(bias[0]));
  EXPECT_EQ(bias.tail<2>(), Eigen::RowVector2f(65504, -HUGE_VALF));
}

TEST_F(Load, SavedStateTakesTheSizeOfTheFileUnlessItsTypeFixesIt) {
  Module source, model, fixed;
  const Saved<std::vector<std::int16_t>> source_list(source, "list", std::vector<std::int16_t>{4, -5, 6});
  const Saved<Eigen::Vector2d> source_mean(source, "mean", 0.5, 1.5);
  save(file, source);
  const Saved<std::vector<std::int16_t>> list(model, "list");
  const Saved<Eigen::VectorXd> mean(model, "mean", 7);
  load(file, model);
  EXPECT_EQ(*list, *source_list);
  EXPECT_EQ(*mean, *source_mean);
  const Saved<std::array<std::int16_t, 2>> pair(fixed, "list");
  EXPECT_REFUSED("list is 3 in the file, but must be 2", load(file, fixed));
}

TEST_F(Load, AGeneratorThatWasMovedFromComesBackSpent) {
  Module model;
  Saved<SeedGenerator> seeds(model, "seeds", 1U);
  SeedGenerator taken = std::move(*seeds);
  save(file, model);
  seeds = std::move(taken);
  load(file, model);
  EXPECT_REFUSED("moved from", seeds->next());
}

/// State of its own making: the middle columns of a matrix, and a number that it checks.
struct Window : Module {
  Matrix<float> memory = Matrix<float>::Zero(30'000, 5);
  int limit = 1;

  void save_state(StateWriter& writer) const override {
    writer.under("own").write("window", MatrixView<const float>(memory.middleCols(1, 3)));
    writer.write_value("limit", limit);
  }
  void load_state(StateReader& reader) override {
    reader.under("own").read("window", MatrixView<float>(memory.middleCols(1, 3)));
    const auto stored = reader.find<int>("limit", {});
    if (stored && stored->value() < 0) reader.refuse("limit", "must not be negative");
    reader.read_value("limit", limit);
  }
};

TEST_F(Load, AModuleCanStreamStridedStateAndRefuseAValue) {
  Window source, model;
  source.memory.setRandom();
  source.limit = -1;
  save(file, source);
  EXPECT_REFUSED("limit must not be negative", load(file, model));
  EXPECT_TRUE(model.memory.isZero(0));
  source.limit = 2;
  save(file, source);
  load(file, model);
  EXPECT_TRUE(model.memory.middleCols(1, 3) == source.memory.middleCols(1, 3));
  EXPECT_TRUE(model.memory.col(0).isZero(0) && model.memory.col(4).isZero(0));
  EXPECT_EQ(model.limit, 2);
}

}  // namespace
}  // namespace trainkern::test
