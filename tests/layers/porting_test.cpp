// What docs/porting.md says of Keras and PyTorch, where no other test holds it.

#include <limits>
#include <map>
#include <string>

#include "kernels/nn.hpp"
#include "support/reference_case.hpp"
#include "trainkern/checkpoint.hpp"
#include "trainkern/trainkern.hpp"

namespace trainkern::test {
namespace {

constexpr double porting_tolerance = 2e-5;

/// Keras's weights need no conversion, and come in the order of ours.
void copy_keras_weights(const ReferenceCase& c, Module& model) {
  int number = 0;
  for (auto& [path, parameter] : model.named_parameters<float>())
    parameter.edit().eigen() = c.matrix<float>("weight." + std::to_string(number++));
}

template <class Actual>
testing::AssertionResult gives(const ReferenceCase& c, const std::string& result, const Actual& actual) {
  return close(actual, c.matrix("expected." + result), porting_tolerance) << " in " << c.name() << ": " << result;
}

TEST(Porting, EachMergeModeOfKerasHasItsMerge) {
  const std::map<std::string, Merge> merges{
      {"concat", Merge::concatenate}, {"sum", Merge::sum}, {"ave", Merge::average}, {"mul", Merge::multiply}};
  for (const ReferenceCase& c : reference_cases("porting_bidirectional")) {
    const Matrix<float> x = c.matrix<float>("x");
    const std::vector<int> lengths = c.vector<int>("lengths");
    const Index batch = std::ssize(lengths), units = c.shape("weight.1")[0];
    Bidirectional<Lstm<float>> layer(x.cols(), units, SeedGenerator(1), {}, merges.at(c.text("merge")));
    copy_keras_weights(c, layer);
    Matrix<float> y = nans(x.rows(), layer.outputs()), last = nans(batch, layer.outputs());
    layer.forward({.x = batch_major(x, batch), .y = batch_major(y, batch), .last = last, .lengths = lengths});
    EXPECT_TRUE(gives(c, "y", y));
    EXPECT_TRUE(gives(c, "last", last));
  }
}

TEST(Porting, StatefulStackedCellsAreAStatefulStack) {
  for (const ReferenceCase& c : reference_cases("porting_stack")) {
    const Matrix<float> x = c.matrix<float>("x");
    const Index batch = c.shape("x")[0], units = c.shape("weight.1")[0];
    Stacked<Lstm<float>> stack(2, x.cols(), units, SeedGenerator(1), {.stateful = true});
    copy_keras_weights(c, stack);
    Matrix<float> last = nans(batch, units);
    for (const char* call : {"first", "second"}) {
      stack.forward({.x = batch_major(x, batch), .last = last});
      EXPECT_TRUE(gives(c, call, last));
    }
  }
}

TEST(Porting, DenseLayersNormsAndLossesGiveTheirNumbers) {
  for (const ReferenceCase& c : reference_cases("porting_dense")) {
    const Matrix<float> x = c.matrix<float>("x");
    const Index rows = x.rows(), units = c.shape("shares")[1];
    Module model;
    Tracked<Linear<float>> dense(model, "dense", x.cols(), units, SeedGenerator(1));
    Tracked<LayerNorm<float>> norm(model, "norm", units, LayerNormOptions{.epsilon = 1e-3});
    copy_keras_weights(c, model);
    Matrix<float> hidden = nans(rows, units), logits = hidden;
    dense->forward(x, hidden);
    norm->forward(hidden, logits);
    EXPECT_TRUE(gives(c, "logits", logits));

    Matrix<double> mean(1, 1), row_losses(1, rows);
    mean(0) = softmax_cross_entropy(logits, c.vector<int>("targets"), {}, {.row_losses = row_losses});
    EXPECT_TRUE(gives(c, "sparse", mean));
    EXPECT_TRUE(gives(c, "sparse_rows", row_losses));
    mean(0) = binary_cross_entropy_with_logits(logits, c.matrix<float>("shares"), {}, {.row_losses = row_losses});
    row_losses /= static_cast<double>(units);
    EXPECT_TRUE(gives(c, "binary", mean));
    EXPECT_TRUE(gives(c, "binary_rows", row_losses));

    Matrix<int> top(rows, 3);
    top_k(logits, top);
    EXPECT_TRUE(same_bits(top, c.matrix<int>("expected.top")));
    Matrix<float> normalized = nans(1, units);
    normalize(c.matrix<float>("small"), normalized,
              {.kind = Norm::rms, .epsilon = std::numeric_limits<float>::epsilon()});
    EXPECT_TRUE(gives(c, "rms", normalized));
  }
}

TEST(Porting, KerasStepsAnEmbeddingAsADenseGradientDoes) {
  for (const ReferenceCase& c : reference_cases("porting_adam")) {
    const Matrix<float> grads = c.matrix<float>("grads");
    Module model;
    Tracked<Embedding<float>> embedding(model, "embedding", 4, grads.cols(), SeedGenerator(1));
    Parameter<float>& table = embedding->embeddings;
    Parameter<float> bias(model, "bias", grads.cols());
    table.edit().eigen() = c.matrix<float>("table");
    bias.edit().eigen() = c.matrix<float>("bias");
    Adam adam(model, {.learning_rate = 0.05, .epsilon = 1e-7, .weight_decay = 0.1});
    adam.set_group("bias", {.weight_decay = 0});
    for (Index step = 0; step < grads.rows(); ++step) {
      zero_grads(model);
      table.edit_grad().eigen().row(step % 4) += grads.row(step);
      bias.edit_grad().eigen() += grads.row(step);
      if (c.text("clipping") == "clipvalue") {
        clip_grad_value(model, c.real("limit"));
      } else {
        clip_grad_norm(model, c.real("limit"));
      }
      adam.step();
    }
    EXPECT_TRUE(gives(c, "table", table.value()));
    EXPECT_TRUE(gives(c, "bias", bias.value()));
  }
}

TEST(Porting, FineTuningIsPyTorchsWithItsSecondBiasFrozen) {
  for (const ReferenceCase& c : reference_cases("porting_tuning")) {
    const Matrix<float> x = c.matrix<float>("x");
    const Index batch = c.shape("x")[1];
    Lstm<float> lstm(x.cols(), c.shape("weight_hh_l0")[1], SeedGenerator(1));
    load_torch(c.path(), lstm, {.strict = false});
    Sgd sgd(lstm, {.learning_rate = 0.1});
    Matrix<float> y = nans(x.rows(), lstm.units());
    for (Index update = 0; update <= c.integer("updates"); ++update) {
      lstm.forward({.x = time_major(x, batch), .y = time_major(y, batch)});
      clear_grads(lstm);
      lstm.backward({.d_y = time_major(y, batch)});
      sgd.step();
    }
    EXPECT_TRUE(gives(c, "y", y));
  }
}

TEST(Porting, SchedulesGiveTheirRates) {
  for (const ReferenceCase& c : reference_cases("porting_schedules")) {
    const Index steps = c.shape("expected.keras_linear")[0];
    const auto rates = [&](auto schedule, auto... arguments) {
      return Matrix<double>(
          Matrix<double>::NullaryExpr(1, steps, [&](Index, Index step) { return schedule(step, arguments...); }));
    };
    EXPECT_TRUE(gives(c, "keras_linear", rates(linear_decay, 8, 0.1)));
    EXPECT_TRUE(gives(c, "keras_cosine", rates(cosine_decay, 8, 0.1)));
    EXPECT_TRUE(gives(c, "keras_steps", rates(step_decay, 5, 0.5)));
    EXPECT_TRUE(gives(c, "torch_warmup", rates(linear_warmup, 8)));
    EXPECT_TRUE(gives(c, "torch_linear", rates(linear_decay, 8, 0.1)));
    EXPECT_TRUE(gives(c, "torch_cosine", rates(cosine_decay, steps, 0.1)));
    EXPECT_TRUE(gives(c, "torch_steps", rates(step_decay, 5, 0.5)));
  }
}

}  // namespace
}  // namespace trainkern::test
