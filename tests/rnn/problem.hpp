#pragma once

// One forward and backward pass with all its inputs and results, for either cell in either precision.

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "support/contexts.hpp"
#include "support/matrices.hpp"
#include "trainkern/rnn.hpp"

namespace trainkern::test {

/// By the names of the arguments. Sequences are time-major, and a name that is missing is absent.
using Tensors = std::map<std::string, Matrix<double>>;

struct Problem {
  bool is_lstm = true;
  Index steps = 0, batch = 0, inputs = 0, units = 0;
  RnnOptions options = {};
  bool training = true;
  bool batch_major = false;  // how the cell is given the sequences
  Tensors tensors = {};
  std::optional<std::vector<int>> lengths = {};
  std::optional<Matrix<bool>> valid = {}, reset = {};
  std::vector<DropoutMask> input_masks = {}, recurrent_masks = {};

  [[nodiscard]] int gates() const { return is_lstm ? 4 : 3; }

  /// Random weights, biases, inputs, states and incoming gradients.
  Problem& fill(Random& random) {
    const Index width = gates() * units;
    tensors = {{"x", random.matrix<double>(steps * batch, inputs)},
               {"d_y", random.matrix<double>(steps * batch, units)},
               {"kernel", random.matrix<double>(inputs, width, 1.5 / std::sqrt(inputs))},
               {"recurrent_kernel", random.matrix<double>(units, width, 1 / std::sqrt(units))},
               {"bias", random.matrix<double>(1, width)}};
    if (!is_lstm && options.reset_after) tensors["recurrent_bias"] = random.matrix<double>(1, width);
    for (const char* name : {"h0", "d_h"}) tensors[name] = random.matrix<double>(batch, units);
    for (const char* name : {"c0", "d_c"}) {
      if (is_lstm) tensors[name] = random.matrix<double>(batch, units);
    }
    return *this;
  }

  Problem& add_masks(Random& random, int input_count, int recurrent_count) {
    for (int i = 0; i < input_count; ++i) input_masks.emplace_back(batch, inputs, Dropout{0.3, {random.bits(), 0}});
    for (int i = 0; i < recurrent_count; ++i)
      recurrent_masks.emplace_back(batch, units, Dropout{0.2, {random.bits(), 0}});
    return *this;
  }

  [[nodiscard]] Matrix<bool> random_flags(Random& random, double share) const {
    Matrix<bool> flags(steps * batch, 1);
    for (Index i = 0; i < flags.size(); ++i) flags(i) = random.chance(share);
    return flags;
  }

  /// Draws every option but the activations and the backend.
  static Problem draw(Random& random, Index steps, Index batch, Index inputs, Index units) {
    Problem p{.is_lstm = random.chance(0.4), .steps = steps, .batch = batch, .inputs = inputs, .units = units};
    p.options = {.reset_after = random.chance(0.5),
                 .reverse = random.chance(0.5),
                 .padded_output = random.pick({PaddedOutput::zero, PaddedOutput::repeat})};
    p.batch_major = random.chance(0.5);
    p.fill(random);
    const int input_count = random.pick({0, 1, p.gates()});
    p.add_masks(random, input_count, random.pick({0, 1, p.gates()}));
    for (const char* name : {"bias", "recurrent_bias", "h0", "c0", "d_c"}) {
      if (random.chance(0.2)) p.tensors.erase(name);
    }
    if (random.chance(0.2)) p.tensors.erase(random.pick({"d_y", "d_h"}));
    if (random.chance(0.3)) p.reset = p.random_flags(random, 0.2);
    if (random.chance(0.4)) {
      p.valid = p.random_flags(random, 0.6);
    } else if (random.chance(0.5)) {
      p.lengths.emplace();
      for (Index b = 0; b < batch; ++b) p.lengths->push_back(static_cast<int>(random.between(0, steps)));
    }
    return p;
  }
};

/// A Problem's tensors in the cell's precision. Each lies inside a wider matrix of NaN.
template <class T>
class Arguments {
 public:
  explicit Arguments(const Problem& problem) : problem_(problem) {
    for (const auto& [name, value] : problem.tensors) {
      const MatrixView<T> view = make(name, value.rows(), value.cols());
      for (Index r = 0; r < value.rows(); ++r) {
        for (Index c = 0; c < value.cols(); ++c) view(stored_row(name, r), c) = static_cast<T>(value(r, c));
      }
    }
  }

  RnnWeights<T> weights(const std::string& prefix = "") {
    return {find(prefix + "kernel"), find(prefix + "recurrent_kernel"), find(prefix + "bias"),
            find(prefix + "recurrent_bias")};
  }

  RnnForward<T> forward() {
    const Problem& p = problem_;
    const auto flags = [&](const std::optional<Matrix<bool>>& f) {
      return f ? time_major(*f, p.batch) : SequenceView<const bool>();
    };
    return {.x = sequence(find("x")),
            .y = sequence(output("y", p.steps * p.batch, p.units)),
            .h0 = find("h0"),
            .c0 = find("c0"),
            .h = output("h", p.batch, p.units),
            .c = p.is_lstm ? output("c", p.batch, p.units) : MatrixView<T>(),
            .lengths = p.lengths ? VectorView<const int>(*p.lengths) : VectorView<const int>(),
            .valid = flags(p.valid),
            .reset = flags(p.reset),
            .input_masks = p.input_masks,
            .recurrent_masks = p.recurrent_masks,
            .training = p.training};
  }

  RnnBackward<T> backward() {
    const Problem& p = problem_;
    for (const std::string name : {"kernel", "recurrent_kernel", "bias", "recurrent_bias"}) {
      if (const MatrixView<T> weight = find(name); weight.given())
        output("d_" + name, weight.rows(), weight.cols()).eigen().setZero();
    }
    return {.d_y = sequence(find("d_y")),
            .d_x = sequence(output("d_x", p.steps * p.batch, p.inputs)),
            .d_h = find("d_h"),
            .d_c = find("d_c"),
            .d_h0 = output("d_h0", p.batch, p.units),
            .d_c0 = p.is_lstm ? output("d_c0", p.batch, p.units) : MatrixView<T>(),
            .d_weights = weights("d_")};
  }

  /// The outputs. It fails the test if something was written beside one.
  Tensors results() {
    Tensors results;
    for (const std::string& name : outputs_) {
      const MatrixView<T> view = find(name);
      Matrix<double>& result = results[name] = Matrix<double>(view.rows(), view.cols());
      for (Index r = 0; r < view.rows(); ++r) {
        for (Index c = 0; c < view.cols(); ++c) result(r, c) = view(stored_row(name, r), c);
        EXPECT_TRUE(std::isnan(view(r, view.cols()))) << "beside " << name;
      }
    }
    return results;
  }

 private:
  static constexpr Index margin = 3;

  MatrixView<T> make(const std::string& name, Index rows, Index cols) {
    storage_[name] = nans<T>(rows, cols + margin);
    return find(name);
  }

  MatrixView<T> output(const std::string& name, Index rows, Index cols) {
    outputs_.push_back(name);
    return make(name, rows, cols);
  }

  MatrixView<T> find(const std::string& name) {
    if (!storage_.contains(name)) return {};
    Matrix<T>& wide = storage_[name];
    return wide.leftCols(wide.cols() - margin);
  }

  [[nodiscard]] SequenceView<T> sequence(MatrixView<T> matrix) const {
    return problem_.batch_major ? batch_major(matrix, problem_.batch) : time_major(matrix, problem_.batch);
  }

  [[nodiscard]] Index stored_row(const std::string& name, Index r) const {
    const bool is_sequence = name.ends_with('x') || name.ends_with('y');
    return is_sequence && problem_.batch_major ? r % problem_.batch * problem_.steps + r / problem_.batch : r;
  }

  const Problem& problem_;
  std::map<std::string, Matrix<T>> storage_;
  std::vector<std::string> outputs_;
};

template <class T>
Tensors solve(const Problem& problem, Backend backend, const Context& context = {}) {
  RnnOptions options = problem.options;
  options.backend = backend;
  Arguments<T> arguments(problem);
  const auto run = [&](auto cell) {
    RnnTape<T> tape;
    cell.set_weights(arguments.weights(), context);
    cell.forward(arguments.forward(), tape, context);
    if (problem.training) cell.backward(arguments.backward(), tape, context);
    return arguments.results();
  };
  return problem.is_lstm ? run(LstmCell<T>(problem.inputs, problem.units, options))
                         : run(GruCell<T>(problem.inputs, problem.units, options));
}

/// A tolerance of 0 asks for equal values.
inline void expect_results(const Tensors& actual, const Tensors& expected, double tolerance) {
  ASSERT_EQ(actual.size(), expected.size());
  for (const auto& [name, value] : expected) EXPECT_TRUE(close_doubles(actual.at(name), value, tolerance)) << name;
}

}  // namespace trainkern::test
