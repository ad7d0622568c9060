// Against the results that the scripts in tests/python stored.

#include <string>
#include <utility>

#include "model.hpp"
#include "stored_case.hpp"
#include "support/contexts.hpp"
#include "trainkern/checkpoint.hpp"

namespace trainkern::test {
namespace {

ISA_SUITE(AsPyTorch);

template <class T>
void expect_torch_losses(const Context& context) {
  const CrossEntropyOptions smoothed_sum{.label_smoothing = 0.1, .reduction = Reduction::sum};
  for (const std::string name : {"mean", "masked", "smoothed_sum"}) {
    const StoredCase<T> stored(name);
    Matrix<T> logits = stored["logits"];
    Matrix<double> row_losses(1, logits.rows());
    CrossEntropyOptions options = name == "smoothed_sum" ? smoothed_sum : CrossEntropyOptions{};
    options.row_losses = row_losses;
    stored.expect_loss(softmax_cross_entropy(logits, stored.ids("targets"), logits, options, context));
    stored.expect("row_losses", row_losses);
    stored.expect("d_logits", logits);
  }

  const StoredCase<T> binary("binary");
  Matrix<T> logits = binary["logits"];
  binary.expect_loss(binary_cross_entropy_with_logits(logits, binary["targets"], logits, {}, context));
  binary.expect("d_logits", logits);

  const StoredCase<T> logarithm("log_softmax");
  logits = logarithm["logits"];
  log_softmax(logits, logits, context);
  logarithm.expect("out", logits);
  log_softmax_backward(logits, logarithm["d_out"], logits, context);
  logarithm.expect("d_logits", logits);
}

TEST_P(AsPyTorch, Losses) {
  expect_torch_losses<float>(context());
  expect_torch_losses<double>(context());
}

template <class T>
void expect_torch_weights(const Context& context) {
  for (const std::string name : {"classes", "smoothed_classes", "smoothed_rows"}) {
    const auto stored = dense_case<T>(name);
    const Matrix<T> classes = stored["class_weights"], rows = stored[name == "smoothed_rows" ? "row_weights" : "x"];
    CrossEntropyOptions options{.label_smoothing = name == "classes" ? 0 : 0.1, .class_weights = classes};
    if (name == "smoothed_rows") options.row_weights = rows;
    const auto targets = stored.ids("targets");
    Matrix<T> logits = stored["logits"], x = stored["x"];
    stored.expect_loss(softmax_cross_entropy(logits, targets, logits, options, context));
    stored.expect("d_logits", logits);

    SoftmaxHead<T> head(x.cols(), logits.cols(), SeedGenerator(1));
    head.table().edit().eigen() = stored["table"];
    stored.expect_loss(head.loss({.x = x, .targets = targets, .d_x = x}, options, context));
    stored.expect("d_x", x);
    stored.expect("d_table", head.table().grad());
  }

  const auto binary = dense_case<T>("binary");
  const Matrix<T> classes = binary["class_weights"], rows = binary["row_weights"],
                  positives = binary["positive_weights"];
  Matrix<T> logits = binary["logits"];
  const CrossEntropyOptions options{.class_weights = classes, .row_weights = rows, .positive_weights = positives};
  binary.expect_loss(binary_cross_entropy_with_logits(logits, binary["targets"], logits, options, context));
  binary.expect("d_logits", logits);
}

TEST_P(AsPyTorch, WeightedLosses) {
  expect_torch_weights<float>(context());
  expect_torch_weights<double>(context());
}

template <class T>
void expect_torch_head(const std::string& name, const Context& context) {
  const StoredCase<T> stored(name);
  const bool samples = name == "sampled";
  const Matrix<T> table = stored["table"], bias = stored["bias"], offsets = stored[samples ? "offsets" : "bias"];
  const auto targets = stored.ids("targets"), sampled = stored.ids(samples ? "sampled" : "targets");
  Matrix<T> x = stored["x"], d_table = stored.zeros_like("table"), d_bias = stored.zeros_like("bias");
  LinearCrossEntropy<T> call{
      .x = x, .targets = targets, .table = table, .bias = bias, .d_x = x, .d_table = d_table, .d_bias = d_bias};
  if (samples) {
    call.sampled = sampled;
    call.offsets = offsets;
  }
  stored.expect_loss(linear_cross_entropy(call, {.label_smoothing = 0.1}, context));
  stored.expect("d_x", x);
  stored.expect("d_table", d_table);
  stored.expect("d_bias", d_bias);
}

TEST_P(AsPyTorch, LinearCrossEntropy) {
  for (const char* name : {"linear", "sampled"}) {
    expect_torch_head<float>(name, context());
    expect_torch_head<double>(name, context());
  }
}

template <class T>
void expect_torch_norm(Norm kind, const Context& context) {
  const StoredCase<T> stored(kind == Norm::layer ? "layer_norm" : "rms_norm");
  const Matrix<T> gamma = stored["gamma"], beta = stored["beta"];
  Matrix<T> sum = stored["x"], out = sum, d_x = sum, d_residual = sum;
  Matrix<T> d_bias = stored.zeros_like("bias"), d_gamma = d_bias, d_beta = d_bias;
  const NormOptions<T> norm{.kind = kind, .gamma = gamma, .beta = beta, .d_gamma = d_gamma, .d_beta = d_beta};
  bias_dropout_add_norm(stored["x"], stored["bias"], stored["residual"], sum, out, {}, norm, context);
  bias_dropout_add_norm_backward(stored["d_out"], {}, sum, d_x, d_bias, d_residual, {}, norm, context);
  stored.expect("sum", sum);
  stored.expect("out", out);
  stored.expect("d_x", d_x);
  stored.expect("d_residual", d_residual);
  stored.expect("d_bias", d_bias);
  stored.expect("d_gamma", d_gamma);
  stored.expect("d_beta", d_beta);

  normalize_backward(stored["d_out"], sum, d_x, norm, context);
  normalize(sum, sum, norm, context);
  stored.expect("out", sum);
  stored.expect("d_residual", d_x);
}

TEST_P(AsPyTorch, Norms) {
  for (const Norm kind : {Norm::layer, Norm::rms}) {
    expect_torch_norm<float>(kind, context());
    expect_torch_norm<double>(kind, context());
  }
}

TEST_P(AsPyTorch, TopK) {
  const StoredCase<float> stored("top_k");
  const std::vector<std::int64_t> expected = stored.ids("indices");
  std::vector<std::int64_t> indices(expected.size());
  top_k(stored["scores"], MatrixView<std::int64_t>(indices.data(), 7, 5), {}, context());
  EXPECT_EQ(indices, expected);
}

TEST_P(AsPyTorch, AModelFromItsStateDict) {
  const StoredCase<float> stored("model");
  TiedModel<float> model(0, SeedGenerator(1));
  load_torch(stored.path(), model, {.prefix = "model.state", .convert = true});

  const auto ids = stored.ids("ids"), targets = stored.ids("targets");
  Matrix<float> logits = stored["logits"], relu = stored["relu"];
  model.forward(ids, context());
  model.head->logits(model.h, logits.setZero(), context());
  stored.expect("logits", logits);
  matmul(model.x, model.linear->kernel().value(), relu.setZero(),
         {.bias = model.linear->bias().value(), .activation = Activation::relu}, context());
  stored.expect("relu", relu);

  stored.expect_loss(model.learn(ids, targets, context()));
  stored.expect("d_state.embedding.weight", whole_gradient(model.embedding->embeddings));
  stored.expect("d_state.linear.weight", Matrix<float>(model.linear->kernel().grad().eigen().transpose()));
  stored.expect("d_state.linear.bias", model.linear->bias().grad());
  stored.expect("d_state.norm.weight", model.norm->gamma().grad());
  stored.expect("d_state.norm.bias", model.norm->beta().grad());
  stored.expect("d_state.head.bias", model.head->bias().grad());
}

}  // namespace
}  // namespace trainkern::test
