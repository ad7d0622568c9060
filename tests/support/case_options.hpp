#pragma once

// The options of a reference case, as the library's structs.

#include "support/reference_case.hpp"
#include "trainkern/dropout/options.hpp"
#include "trainkern/rules/adam.hpp"

namespace trainkern::test {

inline Dropout dropout_of_case(const ReferenceCase& c) {
  return {.rate = c.real("rate"),
          .key = {c.natural("seed"), c.natural("stream")},
          .offset = c.integer("offset"),
          .row_pitch = c.integer("row_pitch")};
}

inline AdamOptions adam_of_case(const ReferenceCase& c) {
  return {.learning_rate = c.real("learning_rate"),
          .beta1 = c.real("beta1"),
          .beta2 = c.real("beta2"),
          .epsilon = c.real("epsilon"),
          .weight_decay = c.real("weight_decay"),
          .bias_correction = c.text("bias_correction") == "per_row" ? BiasCorrection::per_row : BiasCorrection::global,
          .epsilon_mode = c.text("epsilon_mode") == "torch_adam" ? EpsilonMode::torch_adam : EpsilonMode::tensorflow};
}

}  // namespace trainkern::test
