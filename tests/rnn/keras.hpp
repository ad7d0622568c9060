#pragma once

// The reference cases of the cells, as Problems.

#include "rnn/problem.hpp"
#include "support/reference_case.hpp"

namespace trainkern::test {

inline Activation activation_named(const std::string& name) {
  const std::map<std::string, Activation> activations{{"tanh", Activation::tanh},
                                                      {"sigmoid", Activation::sigmoid},
                                                      {"relu", Activation::relu},
                                                      {"hard_sigmoid", Activation::hard_sigmoid},
                                                      {"linear", Activation::linear}};
  return activations.at(name);
}

inline std::vector<DropoutMask> masks_of(const ReferenceCase& c, const std::string& tensor, const std::string& rate) {
  std::vector<DropoutMask> masks;
  if (!c.has(tensor)) return masks;
  const Matrix<bool> kept = c.matrix<bool>(tensor);
  const Index batch = c.shape(tensor)[1];
  for (Index i = 0; i < c.shape(tensor)[0]; ++i)
    masks.push_back(DropoutMask::from_kept(kept.middleRows(i * batch, batch), c.real(rate)));
  return masks;
}

inline Problem problem_of(const ReferenceCase& c) {
  const std::vector<Index>& shape = c.shape("x");
  Problem p{.is_lstm = c.text("kind") == "lstm",
            .steps = shape[0],
            .batch = shape[1],
            .inputs = shape[2],
            .units = c.shape("recurrent_kernel")[0]};
  p.options = {.activation = activation_named(c.text("activation")),
               .recurrent_activation = activation_named(c.text("recurrent_activation")),
               .reset_after = p.is_lstm || c.flag("reset_after"),
               .reverse = c.flag("reverse"),
               .padded_output = c.text("padded_output") == "zero" ? PaddedOutput::zero : PaddedOutput::repeat};
  p.training = c.flag("training");
  for (const char* name :
       {"x", "kernel", "recurrent_kernel", "bias", "recurrent_bias", "h0", "c0", "d_y", "d_h", "d_c"}) {
    if (c.has(name)) p.tensors[name] = c.matrix(name);
  }
  const auto column = [&](const char* name) {
    return Matrix<bool>(Eigen::Map<Matrix<bool>>(c.matrix<bool>(name).data(), p.steps * p.batch, 1));
  };
  if (c.has("lengths")) p.lengths = c.vector<int>("lengths");
  if (c.has("valid")) p.valid = column("valid");
  if (c.has("reset")) p.reset = column("reset");
  p.input_masks = masks_of(c, "input_masks", "dropout");
  p.recurrent_masks = masks_of(c, "recurrent_masks", "recurrent_dropout");
  return p;
}

template <class T, class Solve>
void expect_keras_results(const Solve& results_of) {
  for (const char* kind : {"lstm", "gru"}) {
    for (const ReferenceCase& c : reference_cases(kind)) {
      SCOPED_TRACE(c.name());
      const double tolerance = std::is_same_v<T, double> ? 1e-12 : c.name().ends_with("saturated") ? 2e-4 : 2e-5;
      for (const auto& [name, value] : results_of(problem_of(c))) {
        EXPECT_TRUE(close_doubles(value, c.matrix("expected." + name), tolerance)) << name;
      }
    }
  }
}

}  // namespace trainkern::test
