#pragma once

#include "rnn/problem.hpp"

namespace trainkern::test {

/// An LSTM with its arguments, ready to run.
struct Rig {
  Problem problem;
  Arguments<float> arguments{problem};
  LstmCell<float> cell{problem.inputs, problem.units, problem.options};
  RnnForward<float> forward = arguments.forward();
  RnnBackward<float> backward = arguments.backward();
  RnnTape<float> tape;

  explicit Rig(Index steps = 6, Index batch = 4, Backend backend = Backend::automatic)
      : problem(make(steps, batch, backend)) {
    cell.set_weights(arguments.weights());
  }

  static Problem make(Index steps, Index batch, Backend backend) {
    Random random(2);
    return Problem{.steps = steps, .batch = batch, .inputs = 19, .units = 21, .options = {.backend = backend}}
        .fill(random)
        .add_masks(random, 4, 1);
  }
};

}  // namespace trainkern::test
