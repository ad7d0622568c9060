#pragma once

// One forward and backward pass with all its inputs and results, for any cell in any precision.

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kernels/rnn.hpp"
#include "support/contexts.hpp"
#include "support/matrices.hpp"
#include "trainkern/rnn.hpp"

namespace trainkern::test {

/// By the names of the arguments. Sequences are time-major, and a name that is missing is absent.
using Tensors = std::map<std::string, Matrix<double>>;

using Shape = std::array<Index, 4>;  // steps, batch, inputs, units

/// It keeps everything or nothing, though its rate is a half.
inline DropoutMask uniform_mask(Index rows, Index cols, bool kept) {
  const Matrix<bool> flags = Matrix<bool>::Constant(rows, cols, kept);
  return DropoutMask::from_kept(flags, 0.5);
}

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
  CellDefinition definition = {};  // in place of an LSTM or a GRU. Such a problem also has `last`
  RandomKey zoneout_key = {5, 6};

  [[nodiscard]] std::shared_ptr<const detail::Graph> graph() const {
    const CellDefinition built_in = is_lstm ? detail::LstmEquations::define : detail::GruEquations::define;
    return detail::Trace::of({"Problem"}, definition ? definition : built_in, inputs, units, options);
  }

  [[nodiscard]] int gates() const { return is_lstm ? 4 : 3; }

  /// Random weights, biases, inputs, states and incoming gradients.
  Problem& fill(Random& random) {
    if (definition) return fill_for_definition(random);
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

  Problem& fill_for_definition(Random& random) {
    const detail::CellShape shape = graph()->shape;
    tensors = {{"x", random.matrix<double>(steps * batch, inputs)},
               {"d_y", random.matrix<double>(steps * batch, shape.outputs)},
               {"d_last", random.matrix<double>(batch, shape.outputs)}};
    for (const CellWeight& weight : shape.weights)
      tensors[weight.name] = random.matrix<double>(weight.rows, weight.cols, 1 / std::sqrt(weight.rows));
    for (const char* name : {"h0", "d_h"}) tensors[name] = random.matrix<double>(batch, shape.h_size);
    if (shape.c_size == 0) return *this;
    tensors["c0"] = random.matrix<double>(batch, shape.c_size, 0.25).array() + 0.5;  // an sLSTM's n is positive
    tensors["d_c"] = random.matrix<double>(batch, shape.c_size);
    return *this;
  }

  Problem& add_masks(Random& random, int input_count, int recurrent_count) {
    for (int i = 0; i < input_count; ++i) input_masks.emplace_back(batch, inputs, Dropout{0.3, {random.bits(), 0}});
    for (int i = 0; i < recurrent_count; ++i)
      recurrent_masks.emplace_back(batch, units, Dropout{0.2, {random.bits(), 0}});
    return *this;
  }

  /// Replaces the masks by some of every kind: for the batch or each sample, and from dropping nothing to everything.
  Problem& vary_masks(Random& random) {
    const auto vary = [&](std::vector<DropoutMask>& masks, Index cols) {
      const int count = random.pick({0, 1, 1, gates()});
      const double share_of_one_row = random.pick({0.0, 0.0, 0.5, 1.0, 1.0});
      masks.clear();
      for (int i = 0; i < count; ++i) {
        const Index rows = random.chance(share_of_one_row) ? 1 : batch;
        if (random.chance(0.15)) {
          masks.push_back(uniform_mask(rows, cols, true));
        } else {
          masks.emplace_back(rows, cols, Dropout{random.pick({0.25, 0.25, 0.5, 0.5, 1.0}), {random.bits(), 0}});
        }
      }
    };
    vary(input_masks, inputs);
    vary(recurrent_masks, units);
    return *this;
  }

  /// Puts NaN into the padded steps of x.
  Problem& spoil_padding() {
    for (Index i = 0; i < steps * batch; ++i) {
      const bool is_past_length = lengths && i / batch >= lengths->at(static_cast<std::size_t>(i % batch));
      if (is_past_length || (valid && !(*valid)(i))) tensors["x"].row(i).setConstant(std::nan(""));
    }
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
    return p.draw_padding(random);
  }

  /// The same for any cell, with zoneout and with masks of every kind.
  static Problem draw(Random& random, const CellDefinition& definition, const Shape& sizes) {
    Problem p{.steps = sizes[0], .batch = sizes[1], .inputs = sizes[2], .units = sizes[3], .definition = definition};
    const detail::CellShape shape = p.graph()->shape;
    p.options.reverse = random.chance(0.5);
    p.options.padded_output = random.pick({PaddedOutput::zero, PaddedOutput::repeat});
    if (shape.h_size > 0 && random.chance(0.2)) p.options.zoneout = 0.3;
    if (shape.c_size > 0 && random.chance(0.2)) p.options.zoneout_c = 0.5;
    p.batch_major = random.chance(0.5);
    p.fill(random);
    const auto draw_masks = [&](std::vector<DropoutMask>& masks, const std::vector<Index>& widths) {
      if (random.chance(0.2)) return;
      for (const Index width : widths) {
        const Index rows = random.chance(0.3) ? 1 : p.batch;
        masks.emplace_back(rows, width, Dropout{0.25, {random.bits(), 0}});
      }
    };
    draw_masks(p.input_masks, shape.input_masks);
    draw_masks(p.recurrent_masks, shape.recurrent_masks);
    for (const char* name : {"h0", "c0", "d_h", "d_c", "d_last", "d_y"}) {
      if (random.chance(0.15)) p.tensors.erase(name);
    }
    return p.draw_padding(random);
  }

  Problem& draw_padding(Random& random) {
    if (random.chance(0.3)) reset = random_flags(random, 0.2);
    if (random.chance(0.4)) {
      valid = random_flags(random, 0.6);
    } else if (random.chance(0.5)) {
      lengths.emplace();
      for (Index b = 0; b < batch; ++b) lengths->push_back(static_cast<int>(random.between(0, steps)));
    }
    return *this;
  }
};

/// A Problem's tensors in the cell's precision. Each lies inside a wider matrix of NaN.
template <class T>
class Arguments {
  using C = Compute<T>;

 public:
  explicit Arguments(const Problem& problem) : problem_(problem), shape_(problem.graph()->shape) {
    for (const auto& [name, value] : problem.tensors) {
      if (is_of_t(name)) {
        store<T>(name, value);
      } else {
        store<C>(name, value);
      }
    }
  }

  RnnWeights<C> weights(const std::string& prefix = "") {
    return {find(prefix + "kernel"), find(prefix + "recurrent_kernel"), find(prefix + "bias"),
            find(prefix + "recurrent_bias")};
  }

  /// They are valid as long as this is.
  std::span<const NamedWeight<C>> named_weights(const std::string& prefix = "") {
    std::vector<NamedWeight<C>>& list = named_weights_[prefix] = {};
    for (const CellWeight& weight : shape_.weights) list.push_back({weight.name, find(prefix + weight.name)});
    return list;
  }

  RnnForward<T> forward() {
    const Problem& p = problem_;
    const auto flags = [&](const std::optional<Matrix<bool>>& f) {
      return f ? time_major(*f, p.batch) : SequenceView<const bool>();
    };
    return {.x = sequence(find<T>("x")),
            .y = sequence(output<T>("y", p.steps * p.batch, shape_.outputs)),
            .h0 = find("h0"),
            .c0 = find("c0"),
            .h = output("h", p.batch, shape_.h_size),
            .c = shape_.c_size > 0 ? output("c", p.batch, shape_.c_size) : MatrixView<C>(),
            .lengths = p.lengths ? VectorView<const int>(*p.lengths) : VectorView<const int>(),
            .valid = flags(p.valid),
            .reset = flags(p.reset),
            .input_masks = p.input_masks,
            .recurrent_masks = p.recurrent_masks,
            .training = p.training,
            .last = p.definition ? output<T>("last", p.batch, shape_.outputs) : MatrixView<T>(),
            .zoneout_key = p.zoneout_key};
  }

  RnnBackward<T> backward() {
    const Problem& p = problem_;
    for (const CellWeight& weight : shape_.weights) {
      if (find(weight.name).given()) output("d_" + weight.name, weight.rows, weight.cols).eigen().setZero();
    }
    return {.d_y = sequence(find<T>("d_y")),
            .d_x = sequence(output<T>("d_x", p.steps * p.batch, p.inputs)),
            .d_h = find("d_h"),
            .d_c = find("d_c"),
            .d_h0 = output("d_h0", p.batch, shape_.h_size),
            .d_c0 = shape_.c_size > 0 ? output("d_c0", p.batch, shape_.c_size) : MatrixView<C>(),
            .d_weights = p.definition ? RnnWeights<C>() : weights("d_"),
            .d_named_weights = p.definition ? named_weights("d_") : std::span<const NamedWeight<C>>(),
            .d_last = find<T>("d_last")};
  }

  /// The outputs. It fails the test if something was written beside one.
  Tensors results() {
    Tensors results;
    for (const std::string& name : outputs_) results[name] = is_of_t(name) ? result<T>(name) : result<C>(name);
    return results;
  }

 private:
  static constexpr Index margin = 3;

  static bool is_sequence(const std::string& name) {
    return name == "x" || name == "y" || name == "d_x" || name == "d_y";
  }
  static bool is_of_t(const std::string& name) { return is_sequence(name) || name.ends_with("last"); }

  template <class Element>
  std::map<std::string, Matrix<Element>>& storage() {
    if constexpr (std::is_same_v<Element, C>) {
      return storage_;
    } else {
      return narrow_storage_;
    }
  }

  template <class Element>
  MatrixView<Element> make(const std::string& name, Index rows, Index cols) {
    storage<Element>()[name] = nans<Element>(rows, cols + margin);
    return find<Element>(name);
  }

  template <class Element>
  void store(const std::string& name, const Matrix<double>& value) {
    const MatrixView<Element> view = make<Element>(name, value.rows(), value.cols());
    for (Index r = 0; r < value.rows(); ++r) {
      const Index row = stored_row(name, r);
      for (Index c = 0; c < value.cols(); ++c) view(row, c) = static_cast<Element>(static_cast<C>(value(r, c)));
    }
  }

  template <class Element>
  Matrix<double> result(const std::string& name) {
    const MatrixView<Element> view = find<Element>(name);
    const Matrix<Element>& with_margin = storage<Element>().at(name);  // Eigen 5 gives an empty block no address
    Matrix<double> values(view.rows(), view.cols());
    for (Index r = 0; r < view.rows(); ++r) {
      const Index row = stored_row(name, r);
      for (Index c = 0; c < view.cols(); ++c) values(r, c) = static_cast<C>(view(row, c));
      EXPECT_TRUE(std::isnan(static_cast<C>(with_margin(r, view.cols())))) << "beside " << name;
    }
    return values;
  }

  template <class Element = C>
  MatrixView<Element> output(const std::string& name, Index rows, Index cols) {
    outputs_.push_back(name);
    return make<Element>(name, rows, cols);
  }

  template <class Element = C>
  MatrixView<Element> find(const std::string& name) {
    if (!storage<Element>().contains(name)) return {};
    Matrix<Element>& wide = storage<Element>()[name];
    return wide.leftCols(wide.cols() - margin);
  }

  [[nodiscard]] SequenceView<T> sequence(MatrixView<T> matrix) const {
    return problem_.batch_major ? batch_major(matrix, problem_.batch) : time_major(matrix, problem_.batch);
  }

  [[nodiscard]] Index stored_row(const std::string& name, Index r) const {
    return is_sequence(name) && problem_.batch_major ? r % problem_.batch * problem_.steps + r / problem_.batch : r;
  }

  const Problem& problem_;
  detail::CellShape shape_;
  std::map<std::string, std::vector<NamedWeight<C>>> named_weights_;  // by prefix
  std::map<std::string, Matrix<C>> storage_;
  std::map<std::string, Matrix<T>> narrow_storage_;
  std::vector<std::string> outputs_;
};

template <class T>
Tensors solve(const Problem& problem, Backend backend, const Context& context = {}) {
  RnnOptions options = problem.options;
  options.backend = backend;
  Arguments<T> arguments(problem);
  const auto run = [&](auto cell, const auto& weights) {
    RnnTape<T> tape;
    cell.set_weights(weights, context);
    cell.forward(arguments.forward(), tape, context);
    if (problem.training) cell.backward(arguments.backward(), tape, context);
    return arguments.results();
  };
  if (problem.definition)
    return run(RecurrentCell<T>(problem.definition, problem.inputs, problem.units, options), arguments.named_weights());
  return problem.is_lstm ? run(LstmCell<T>(problem.inputs, problem.units, options), arguments.weights())
                         : run(GruCell<T>(problem.inputs, problem.units, options), arguments.weights());
}

/// The tolerance is a share of each result's largest element, and 0 asks for equal values.
///
/// Where terms can cancel to nothing, as a norm's of one column do, `least_scale` stands in for a smaller element.
inline void expect_results(const Tensors& actual, const Tensors& expected, double tolerance, double least_scale = 0) {
  ASSERT_EQ(actual.size(), expected.size());
  for (const auto& [name, value] : expected) {
    const bool is_small = value.size() > 0 && value.cwiseAbs().maxCoeff() < least_scale;
    if (is_small) {
      EXPECT_TRUE(((actual.at(name) - value).array().abs() <= tolerance * least_scale).all()) << name;
    } else {
      EXPECT_TRUE(close_doubles(actual.at(name), value, tolerance)) << name;
    }
  }
}

}  // namespace trainkern::test
