#pragma once

// The choices of --optimizer. A hash table is made for one rule, and keeps only that rule's slots.

#include <string>
#include <trainkern/trainkern.hpp>

#include "common/run.hpp"

namespace recommender {

struct WithAdam {
  using Options = trainkern::AdamOptions;
  using Optimizer = trainkern::Adam;
  static constexpr double peak_learning_rate = 0.01;
};

struct WithRowwiseAdagrad {
  using Options = trainkern::RowwiseAdagradOptions;
  using Optimizer = trainkern::RowwiseAdagrad;
  static constexpr double peak_learning_rate = 0.07;
};

/// The loss is a mean over the batch, so a row's gradient is small.
struct WithSgd {
  using Options = trainkern::SgdOptions;
  using Optimizer = trainkern::Sgd;
  static constexpr double peak_learning_rate = 10;
};

inline void add_optimizer_flag(example::Flags& flags, example::Checkpoints& checkpoints, std::string& name) {
  name = "adam";
  const auto is_known = [](const std::string& value) {
    const bool known = value == "adam" || value == "rowwise-adagrad" || value == "sgd";
    return known ? std::string() : "is '" + value + "', but must be adam, rowwise-adagrad or sgd";
  };
  flags.add_text("--optimizer", name, "adam (the default), rowwise-adagrad or sgd",
                 {.shown_as = "RULE", .check = is_known});
  checkpoints.keep("--optimizer", name);
}

/// Calls train(one of the structs above).
template <class Train>
void with_rule(const std::string& name, const Train& train) {
  if (name == "rowwise-adagrad") {
    train(WithRowwiseAdagrad{});
  } else if (name == "sgd") {
    train(WithSgd{});
  } else {
    train(WithAdam{});
  }
}

}  // namespace recommender
