#include "everything.hpp"
#include "scratch.hpp"

namespace trainkern::test {
namespace {

using Resume = WithScratch;

struct Training {
  Training(std::uint64_t seed, const AdamOptions& options, int steps) : model(seed), adam(model, options) {
    run(steps);
  }
  void run(int steps) {
    for (int i = 0; i < steps; ++i) model.train(adam);
  }
  [[nodiscard]] Snapshot state() const { return snapshot(model, &adam); }

  Everything model;
  Adam adam;
};

constexpr AdamOptions first_options{.learning_rate = 0.01, .weight_decay = 0.1, .rounding_seed = 9};
constexpr AdamOptions other_options{.beta1 = 0.5, .beta2 = 0.6, .epsilon_mode = EpsilonMode::torch_adam};

TEST_F(Resume, TenStepsASaveAndTenMoreGiveTheBitsOfTwenty) {
  const Training straight(1, first_options, 20), stopped(1, first_options, 10);
  save(file, stopped.model, &stopped.adam);
  for (const int earlier_steps : {0, 13}) {
    Training resumed(2, other_options, earlier_steps);
    load(file, resumed.model, &resumed.adam);
    resumed.run(10);
    EXPECT_EQ(*resumed.model.losses, *straight.model.losses);
    EXPECT_EQ(resumed.state(), straight.state()) << "into a model of " << earlier_steps << " steps";
  }
}

TEST_F(Resume, ACheckpointFromBeforeTheFirstStepUndoesAllTraining) {
  const Training straight(1, first_options, 3);
  Training rewound(1, first_options, 0);
  save(file, rewound.model, &rewound.adam);
  rewound.run(5);
  load(file, rewound.model, &rewound.adam);
  rewound.run(3);
  EXPECT_EQ(rewound.state(), straight.state());
}

TEST_F(Resume, ATiedWeightIsSavedOnce) {
  const Training training(1, first_options, 1);
  save(file, training.model, &training.adam);
  const std::string bytes = read_bytes(file);
  EXPECT_NE(bytes.find("\"embedding.embeddings\""), std::string::npos);
  EXPECT_EQ(bytes.find("\"output\""), std::string::npos);
  EXPECT_EQ(bytes.find("slots.output"), std::string::npos);
}

TEST_F(Resume, ALoadThatFailsAtItsLastTensorLeavesEverythingAsItWas) {
  Training source(1, first_options, 6), target(2, other_options, 2), untouched(2, other_options, 2);
  const Saved<int> extra(source.model, "zzz");
  save(file, source.model, &source.adam);
  EXPECT_REFUSED("zzz is unexpected", load(file, target.model, &target.adam));
  target.run(2);
  untouched.run(2);
  EXPECT_EQ(target.state(), untouched.state());
}

TEST_F(Resume, TheKeptFileOfVersion1Opens) {
  Training training(2, other_options, 0);
  load(KEPT_FILES "/version_1.safetensors", training.model, &training.adam);
  EXPECT_EQ(read_metadata(KEPT_FILES "/version_1.safetensors"), (Metadata{{"epoch", "3"}}));
  EXPECT_EQ(training.adam.options().weight_decay, first_options.weight_decay);
  EXPECT_EQ(training.adam.step_count(training.model.output), 3);
  EXPECT_EQ(training.model.seeds->state(), (RandomKey{501, 3}));
  EXPECT_EQ(training.model.users->table().size(), 18);
  EXPECT_TRUE(*training.model.warm);

  // The file's last bits depend on the instruction set that made it; its meaning does not.
  const Training straight(1, first_options, 8);
  training.run(5);
  ASSERT_EQ(training.model.losses->size(), 8U);
  EXPECT_TRUE(training.model.last_output->isApprox(*straight.model.last_output, 1e-4F));
  EXPECT_TRUE(training.model.output.value().eigen().isApprox(straight.model.output.value().eigen(), 1e-4F));
}

}  // namespace
}  // namespace trainkern::test
