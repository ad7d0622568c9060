// What padding, resets and masks mean, for both cells on both backends.

#include <tuple>

#include "rnn/problem.hpp"

namespace trainkern::test {
namespace {

class RnnMeaning : public testing::TestWithParam<std::tuple<bool, Backend>> {
 protected:
  Problem problem(Index steps, Index batch) {
    return Problem{.is_lstm = std::get<0>(GetParam()), .steps = steps, .batch = batch, .inputs = 3, .units = 5}.fill(
        random_);
  }

  static Tensors run(const Problem& problem) { return solve<float>(problem, std::get<1>(GetParam())); }

  /// One sample, whose valid steps are the 1s of the pattern and hold the inputs of `dense` in order.
  static Problem spread(const Problem& dense, const std::string& pattern) {
    Problem padded = dense;
    padded.steps = std::ssize(pattern);
    padded.valid = flags(pattern);
    padded.tensors.erase("d_y");
    Matrix<double>& x = padded.tensors["x"] = nans<double>(padded.steps, dense.inputs);
    for (Index t = 0, next = 0; t < padded.steps; ++t) {
      if ((*padded.valid)(t)) x.row(t) = dense.tensors.at("x").row(next++);
    }
    return padded;
  }

  static Matrix<bool> flags(const std::string& pattern) {
    Matrix<bool> result(std::ssize(pattern), 1);
    std::transform(pattern.begin(), pattern.end(), result.data(), [](char c) { return c == '1'; });
    return result;
  }

  Random& random() { return random_; }

 private:
  Random random_{1};
};
INSTANTIATE_TEST_SUITE_P(Cells, RnnMeaning,
                         testing::Combine(testing::Bool(), testing::Values(Backend::fused, Backend::standard)),
                         [](const auto& test) {
                           return std::string(std::get<0>(test.param) ? "lstm" : "gru") +
                                  (std::get<1>(test.param) == Backend::fused ? "_fused" : "_standard");
                         });

TEST_P(RnnMeaning, PaddedStepsCarryStateAndGetNoGradient) {
  Problem p = problem(3, 2);
  p.lengths = {3, 0};
  const Tensors results = run(p);
  for (Index t = 0; t < 3; ++t) {
    EXPECT_TRUE(results.at("y").row(2 * t + 1).isZero(0));
    EXPECT_TRUE(results.at("d_x").row(2 * t + 1).isZero(0));
  }
  EXPECT_TRUE(same_bits(converted<float>(results.at("h").row(1)), converted<float>(p.tensors["h0"].row(1))));
  EXPECT_TRUE(same_bits(converted<float>(results.at("d_h0").row(1)), converted<float>(p.tensors["d_h"].row(1))));
}

TEST_P(RnnMeaning, WhereThePaddingLiesDoesNotChangeTheFinalState) {
  const Problem dense = problem(2, 1);
  for (const char* pattern : {"1100", "0011", "1001"})
    EXPECT_TRUE(same_bits(run(spread(dense, pattern)).at("h"), run(dense).at("h"))) << pattern;
}

TEST_P(RnnMeaning, ReversingSkipsThePaddingAtTheEnd) {
  Problem dense = problem(2, 1), reversed = spread(dense, "110");
  reversed.options.reverse = true;
  dense.tensors["x"].row(0).swap(dense.tensors["x"].row(1));
  EXPECT_TRUE(same_bits(run(reversed).at("h"), run(dense).at("h")));
}

TEST_P(RnnMeaning, NanInPaddingReachesNothing) {
  Problem p = problem(6, 4);
  p.add_masks(random(), p.gates(), p.gates());
  p.valid = p.random_flags(random(), 0.5);
  const auto with_padding = [&](double value) {
    for (Index r = 0; r < p.valid->size(); ++r) {
      if ((*p.valid)(r)) continue;
      p.tensors["x"].row(r).setConstant(value);
      p.tensors["d_y"].row(r).setConstant(value);
    }
    return run(p);
  };
  const Tensors with_zeros = with_padding(0);
  expect_results(with_padding(std::nan("")), with_zeros, 0);
}

TEST_P(RnnMeaning, RepeatGivesTheLastOutputSinceAReset) {
  Problem p = spread(problem(1, 1), "01000");
  p.options.padded_output = PaddedOutput::repeat;
  p.reset = flags("00010");
  const Tensors results = run(p);
  const Matrix<double>& y = results.at("y");
  EXPECT_FALSE(y.row(1).isZero(0));
  EXPECT_TRUE(same_bits(y.row(2), y.row(1)));
  EXPECT_TRUE(y.row(0).isZero(0) && y.bottomRows(2).isZero(0) && results.at("h").isZero(0));
}

TEST_P(RnnMeaning, ADroppedInputReachesNothingEvenIfInfinite) {
  Problem p = problem(4, 1);
  const Matrix<bool> kept = flags("101").transpose();
  p.input_masks = {DropoutMask::from_kept(kept, 0.3)};
  const Tensors finite = run(p);
  p.tensors["x"].col(1).setConstant(std::numeric_limits<double>::infinity());
  expect_results(run(p), finite, 0);
}

TEST(GruMeaning, TheCarriedStateIsNeverMasked) {
  Problem p{.is_lstm = false, .steps = 100, .batch = 3, .inputs = 2, .units = 20};
  p.tensors = {{"x", Matrix<double>::Ones(300, 2)},
               {"kernel", Matrix<double>::Zero(2, 60)},
               {"recurrent_kernel", Matrix<double>::Zero(20, 60)},
               {"bias", Matrix<double>::Zero(1, 60)},
               {"h0", Matrix<double>::Constant(3, 20, 0.5)}};
  p.tensors["bias"].leftCols(20).setConstant(30);
  p.recurrent_masks = {DropoutMask(3, 20, {0.5, {1, 0}})};
  for (const Backend backend : {Backend::fused, Backend::standard}) {
    for (const bool reset_after : {true, false}) {
      p.options.reset_after = reset_after;
      EXPECT_TRUE(same_bits(solve<float>(p, backend).at("h"), p.tensors["h0"]));
    }
  }
}

}  // namespace
}  // namespace trainkern::test
