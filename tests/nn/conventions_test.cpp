// The defaults, edge cases and differences that the manual states of Keras and PyTorch. Their results come from
// tests/cases/conventions.py.

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "support/reference_case.hpp"
#include "trainkern/trainkern.hpp"

namespace trainkern::test {
namespace {

constexpr double conventions_tolerance = 1e-5;

double expected_number(const ReferenceCase& c, const std::string& name) { return c.matrix("expected." + name)(0); }

TEST(Conventions, LossesFollowKerasButForTheDivisorOfAWeightedSquaredOrAbsoluteError) {
  for (const ReferenceCase& c : reference_cases("conventions_losses")) {
    const Matrix<float> x = c.matrix<float>("x"), y = c.matrix<float>("y"), weights = c.matrix<float>("weights");
    for (const std::string prefix : {"", "weighted_"}) {
      const auto expect = [&](const std::string& name, double loss) {
        EXPECT_NEAR(loss, expected_number(c, prefix + name), conventions_tolerance) << prefix << name;
      };
      RegressionOptions regression;
      CrossEntropyOptions entropy;
      double mean_weight = 1;
      if (prefix == "weighted_") {
        regression.row_weights = entropy.row_weights = weights;
        mean_weight = weights.mean();
      }
      expect("squared", mean_weight * squared_loss(x, y, {}, regression));
      expect("absolute", mean_weight * absolute_loss(x, y, {}, regression));
      expect("huber", huber_loss(x, y, {}, regression));
      expect("binary", binary_cross_entropy_with_logits(x, c.matrix<float>("shares"), {}, entropy));
      expect("sparse", softmax_cross_entropy(x, c.vector<int>("classes"), {}, entropy));
    }
  }
}

TEST(Conventions, CtcFollowsKerasAndGivesZerosWherePyTorchsGradientIsNan) {
  for (const ReferenceCase& c : reference_cases("conventions_ctc")) {
    const Index batch = c.shape("logits")[0], steps = c.shape("logits")[1];
    const Matrix<float> logits = c.matrix<float>("logits");
    const Matrix<int> labels = c.matrix<int>("labels");
    const std::vector<int> lengths = c.vector<int>("lengths"), label_lengths = c.vector<int>("label_lengths");
    Matrix<float> d_logits = nans(logits.rows(), logits.cols());
    std::vector<double> losses(lengths.size());
    ctc_loss({.logits = batch_major(logits, batch),
              .lengths = lengths,
              .padded_labels = labels,
              .label_lengths = label_lengths,
              .d_logits = batch_major(d_logits, batch)},
             {.reduction = Reduction::sum, .row_losses = losses});
    EXPECT_NEAR(losses[0], expected_number(c, "first_loss"), conventions_tolerance);

    Matrix<double> expected = c.matrix("expected.d_logits");
    EXPECT_TRUE(std::isnan(expected(steps, 0)));
    expected.bottomRows(steps).setZero();
    EXPECT_TRUE(close(d_logits, expected, conventions_tolerance));

    Matrix<int> decoded(batch, steps);
    std::vector<int> decoded_lengths(lengths.size());
    ctc_greedy_decode(batch_major(logits, batch), decoded, decoded_lengths, {.lengths = lengths});
    EXPECT_TRUE(same_bits(decoded, c.matrix<int>("expected.decoded")));
  }
}

TEST(Conventions, CrossEntropyStaysFiniteWherePyTorchsDoesNot) {
  for (const ReferenceCase& c : reference_cases("conventions_edges")) {
    const Matrix<float> logits = c.matrix<float>("logits");
    const std::vector<int> targets = c.vector<int>("targets"), all_ignored(targets.size(), -100);
    EXPECT_NEAR(softmax_cross_entropy(logits, targets, {}, {.ignore_index = -100}), expected_number(c, "default"),
                conventions_tolerance);

    const CrossEntropyOptions smoothing{.label_smoothing = 0.1, .ignore_index = -100};
    EXPECT_TRUE(std::isinf(expected_number(c, "smoothed")));
    EXPECT_TRUE(std::isfinite(softmax_cross_entropy(logits, targets, {}, smoothing)));

    EXPECT_TRUE(std::isnan(expected_number(c, "all_ignored")));
    EXPECT_EQ(softmax_cross_entropy(logits, all_ignored, {}, {.ignore_index = -100}), 0);
  }
}

TEST(Conventions, AnMlpIsASequentialOfKerasUnderEachActivation) {
  using enum Activation;
  const std::map<std::string, Activation> activations{{"relu", relu},       {"gelu", gelu},
                                                      {"silu", silu},       {"tanh", tanh},
                                                      {"sigmoid", sigmoid}, {"hard_sigmoid", hard_sigmoid}};
  for (const ReferenceCase& c : reference_cases("conventions_perceptrons")) {
    Matrix<float> x = c.matrix<float>("x"), out = nans(x.rows(), 2);
    for (const auto& [name, activation] : activations) {
      Mlp<float> mlp({x.cols(), c.shape(name + ".weight.0")[1], 2}, SeedGenerator(1), {.activation = activation});
      int number = 0;
      for (auto& [path, parameter] : mlp.named_parameters<float>())
        parameter.edit().eigen() = c.matrix<float>(name + ".weight." + std::to_string(number++));
      mlp.evaluate(x, out);
      EXPECT_TRUE(close(out, c.matrix("expected." + name), conventions_tolerance)) << name;
    }
    activate(hard_sigmoid, x, x);
    EXPECT_TRUE(close(x, c.matrix("expected.torch_hard_sigmoid"), conventions_tolerance));
  }
}

TEST(Conventions, DropoutScalesWhatItKeepsAsTheOthersDo) {
  for (const ReferenceCase& c : reference_cases("conventions_dropouts")) {
    for (const char* name : {"expected.torch", "expected.keras"}) {
      Matrix<float> x = c.matrix<float>("x");
      const Matrix<bool> kept = c.matrix(name).array() != 0;
      DropoutMask::from_kept(kept, 0.3).apply(x, x);
      EXPECT_TRUE(close(x, c.matrix(name), conventions_tolerance)) << name;
    }
  }
}

TEST(Conventions, PyTorchsRmsNormOf16BitsHasTheEpsilonOfFloat) {
  for (const ReferenceCase& c : reference_cases("conventions_rms")) {
    Matrix<Eigen::bfloat16> x = c.matrix<Eigen::bfloat16>("x");
    normalize(x, x, {.kind = Norm::rms, .epsilon = std::numeric_limits<float>::epsilon()});
    EXPECT_TRUE(close(x, c.matrix("expected.out"), 0x1p-7));
  }
}

TEST(Conventions, WeightsStartWithTheDistributionsOfKeras) {
  Linear<float> dense(100, 200, SeedGenerator(1));
  const Embedding<float> embedding(100, 200, SeedGenerator(2));
  Lstm<float> lstm(100, 50, SeedGenerator(3));
  for (const ReferenceCase& c : reference_cases("conventions_initial")) {
    const auto expect_spread = [&](const std::string& name, MatrixView<const float> weights) {
      const std::vector<double> largest_and_rms = c.vector<double>("expected." + name);
      double largest = 0, squares = 0;
      for (const double weight : std::span(weights.data(), static_cast<std::size_t>(weights.size()))) {
        largest = std::max(largest, std::abs(weight));
        squares += weight * weight;
      }
      EXPECT_NEAR(largest / largest_and_rms[0], 1, 0.002) << name;
      EXPECT_NEAR(std::sqrt(squares / static_cast<double>(weights.size())) / largest_and_rms[1], 1, 0.02) << name;
    };
    expect_spread("dense", dense.kernel().value());
    expect_spread("xavier", dense.kernel().value());
    expect_spread("embedding", embedding.embeddings.value());
    expect_spread("lstm", lstm.kernel().value());

    const MatrixView<const float> recurrent = lstm.recurrent_kernel().value();
    Matrix<float> gram = nans(4, 50);
    matmul(recurrent.eigen().topRows(4), recurrent, gram, {.transpose_b = true});
    EXPECT_TRUE(close(gram, c.matrix("expected.recurrent_gram"), conventions_tolerance));
    EXPECT_TRUE(close(gram, c.matrix("expected.torch_gram"), conventions_tolerance));
    EXPECT_TRUE(close(dense.bias().value(), c.matrix("expected.dense_bias"), 0));
    EXPECT_TRUE(close(lstm.bias().value(), c.matrix("expected.lstm_bias"), 0));
  }
}

TEST(Conventions, ClippingFollowsPyTorch) {
  for (const ReferenceCase& c : reference_cases("conventions_clipping")) {
    const Matrix<float> gradient = c.matrix<float>("gradient");
    Module model;
    Parameter<float> weight(model, "weight", gradient.rows(), gradient.cols());
    weight.edit_grad().eigen() = gradient;
    clip_grad_norm(model, 0.5);
    EXPECT_TRUE(close(weight.grad(), c.matrix("expected.norm"), conventions_tolerance));
    weight.edit_grad().eigen() = gradient;
    clip_grad_value(model, 0.5);
    EXPECT_TRUE(close(weight.grad(), c.matrix("expected.value"), conventions_tolerance));
  }
}

}  // namespace
}  // namespace trainkern::test
