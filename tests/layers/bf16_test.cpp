// Layers of bfloat16, against their twins of float.

#include <map>
#include <string>

#include "harness.hpp"

namespace trainkern::test {
namespace {

using Bf16 = Eigen::bfloat16;

/// The results of a training step by name, then the gradients by path.
template <class Layer>
std::map<std::string, Matrix<double>> train(Layer& layer) {
  using T = typename Layer::Scalar;
  constexpr Index steps = 7, batch = 3;
  Random random(1);
  const auto exact_in_both = [&](Index rows, Index cols) {
    return converted<T>(converted<Bf16>(random.matrix<float>(rows, cols)));
  };
  const Matrix<T> x = exact_in_both(steps * batch, layer.inputs()), d_y = exact_in_both(steps * batch, layer.outputs());
  const Matrix<T> d_last = exact_in_both(batch, layer.outputs());
  const Matrix<float> d_h = random.matrix<float>(batch, layer.state_size());
  Matrix<T> y = nans<T>(d_y.rows(), d_y.cols()), last = nans<T>(batch, d_y.cols()), d_x = nans<T>(x.rows(), x.cols());
  Matrix<float> h = nans<float>(batch, layer.state_size());
  layer.forward({.x = time_major(x, batch), .y = time_major(y, batch), .last = last, .h = h});
  layer.backward({.d_y = time_major(d_y, batch), .d_last = d_last, .d_x = time_major(d_x, batch), .d_h = d_h});

  std::map<std::string, Matrix<double>> results{{"y", converted<double>(y)},
                                                {"last", converted<double>(last)},
                                                {"h", converted<double>(h)},
                                                {"d_x", converted<double>(d_x)}};
  for (auto& [path, parameter] : layer.template named_parameters<float>())
    results[path] = converted<double>(parameter.grad());
  return results;
}

template <class Narrow, class Wide>
void expect_alike(Narrow& narrow, Wide& wide) {
  const auto actual = train(narrow), expected = train(wide);
  ASSERT_EQ(actual.size(), expected.size());
  for (const auto& [name, value] : expected) EXPECT_TRUE(close_doubles(actual.at(name), value, 3e-2)) << name;
}

TEST(Bf16Layers, HaveFloatParametersAndAgreeWithFloatLayers) {
  const RecurrentOptions options{.dropout = 0.25, .recurrent_dropout = 0.25, .stateful = true};
  for (const Merge merge : {Merge::concatenate, Merge::sum, Merge::average, Merge::multiply}) {
    Stacked<Bidirectional<Lstm<Bf16>>> narrow(2, 9, 70, SeedGenerator(1), options, merge);
    Stacked<Bidirectional<Lstm<float>>> wide(2, 9, 70, SeedGenerator(1), options, merge);
    expect_alike(narrow, wide);
    expect_alike(narrow, wide);
  }
}

}  // namespace
}  // namespace trainkern::test
