#include <cmath>

#include "models.hpp"

namespace trainkern::test {
namespace {

TEST(Schedules, WarmupRisesInEqualStepsAndStays) {
  EXPECT_EQ(linear_warmup(0, 4), 0.25);
  EXPECT_EQ(linear_warmup(2, 4), 0.75);
  EXPECT_EQ(linear_warmup(3, 4), 1);
  EXPECT_EQ(linear_warmup(INT64_MAX, 4), 1);
  EXPECT_EQ(linear_warmup(0, 0), 1);
}

TEST(Schedules, DecaysStartAtOneAndStayAtTheirEnd) {
  for (const auto decay : {linear_decay, cosine_decay}) {
    EXPECT_EQ(decay(-5, 8, 0.1), 1);
    EXPECT_EQ(decay(0, 8, 0.1), 1);
    EXPECT_DOUBLE_EQ(decay(4, 8, 0.1), 0.55);
    EXPECT_EQ(decay(8, 8, 0.1), 0.1);
    EXPECT_EQ(decay(13, 8, 0), 0);
  }
  EXPECT_EQ(linear_decay(2, 8), 0.75);
  EXPECT_DOUBLE_EQ(cosine_decay(2, 8), (1 + std::sqrt(0.5)) / 2);
}

TEST(Schedules, StepDecayFallsAfterEachPeriod) {
  EXPECT_EQ(step_decay(-7, 3, 0.5), 1);
  EXPECT_EQ(step_decay(2, 3, 0.5), 1);
  EXPECT_EQ(step_decay(3, 3, 0.5), 0.5);
  EXPECT_EQ(step_decay(10, 3, 0.5), 0.125);
}

TEST(Schedules, ARunThatEndsWithinItsWarmupGetsTheWarmupsFactor) {
  for (const std::int64_t steps : {1, 40, 100}) {
    for (std::int64_t step = 0; step <= steps; ++step) {
      EXPECT_EQ(linear_decay(step - 100, steps - 100), 1);
      EXPECT_EQ(cosine_decay(step - 100, steps - 100, 0.1), 1);
      EXPECT_EQ(step_decay(step - 100, (steps - 100) / 3, 0.5), 1);
    }
  }
  EXPECT_EQ(linear_warmup(39, 100) * cosine_decay(39 - 100, 40 - 100), 0.4);
}

TEST(Schedules, ArgumentsOutOfRangeAreNamed) {
  EXPECT_REFUSED("linear_warmup: step is -1", linear_warmup(-1, 4));
  EXPECT_REFUSED("linear_warmup: steps is -4", linear_warmup(1, -4));
  EXPECT_REFUSED("linear_decay: steps is 0", linear_decay(1, 0));
  EXPECT_REFUSED("cosine_decay: final_factor is -1", cosine_decay(1, 2, -1));
  EXPECT_REFUSED("step_decay: period is 0", step_decay(1, 0, 0.5));
  EXPECT_REFUSED("step_decay: factor is 2", step_decay(1, 1, 2));
}

}  // namespace
}  // namespace trainkern::test
