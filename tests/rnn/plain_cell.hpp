#pragma once

// The plain twin of every cell. It takes one sample at a time through the nodes of the trace, as the definition made
// them, in double. It shares nothing with the compiler, the time loops or the products.

#include <cmath>
#include <cstddef>
#include <string>
#include <vector>

#include "rnn/problem.hpp"
#include "support/plain_activation.hpp"

namespace trainkern::test {

using Row = std::vector<double>;

/// One step of one sample.
class PlainStep {
  using Node = detail::Node;
  using Operation = detail::Operation;
  using Slice = detail::Slice;

 public:
  struct Call {
    const detail::Graph& graph;
    std::vector<const Matrix<double>*> weights = {};  // null for a bias that is left out
    std::vector<Matrix<double>> d_weights = {};
    detail::CallMasks masks = {};
    Index batch = 0;
  };

  /// `states` has a row for each of the graph's, and receives the new ones.
  PlainStep(Call& call, Index t, Index sample, const double* x, std::vector<Row>& states)
      : call_(&call), t_(t), sample_(sample) {
    for (const Node& node : call.graph.nodes) {
      Row y(static_cast<std::size_t>(node.width));
      if (node.operation == Operation::input) y.assign(x, x + node.width);
      if (node.operation == Operation::state) y = states[index_of(node)];
      compute(node, y.data());
      values_.push_back(y);
    }
    for (std::size_t i = 0; i < states.size(); ++i) states[i] = row(call.graph.states[i].after);
  }

  [[nodiscard]] Row output() const { return row(call_->graph.output); }

  /// d_states are those of the new states, and receive those of the old.
  void backward(const Row& d_output, std::vector<Row>& d_states, double* d_x) {
    const detail::Graph& graph = call_->graph;
    for (const Row& value : values_) gradients_.emplace_back(value.size());
    plain_add_scaled(gradient(graph.output), d_output.data(), 1, graph.output.width);
    for (std::size_t i = 0; i < d_states.size(); ++i)
      plain_add_scaled(gradient(graph.states[i].after), d_states[i].data(), 1, graph.states[i].after.width);
    for (int i = graph.size() - 1; i >= 0; --i) {
      const Node& node = graph.node(i);
      const double* const d = gradient(graph.whole(i));
      if (node.operation == Operation::input) std::copy_n(d, node.width, d_x);
      if (node.operation == Operation::state) d_states[index_of(node)].assign(d, d + node.width);
      differentiate(node, value(graph.whole(i)), d);
    }
  }

 private:
  /// A function of one or two elements, with its slopes.
  struct Local {
    double value, by_a, by_b = 0;
  };

  static std::size_t index_of(const Node& node) { return static_cast<std::size_t>(node.index); }
  [[nodiscard]] const double* value(Slice s) const {
    return values_[static_cast<std::size_t>(s.node)].data() + s.first;
  }
  double* gradient(Slice s) { return gradients_[static_cast<std::size_t>(s.node)].data() + s.first; }
  [[nodiscard]] Row row(Slice s) const { return {value(s), value(s) + s.width}; }

  [[nodiscard]] double factor(detail::MaskUse use, Index column) const {
    const DropoutMask* const mask = detail::mask_of(call_->masks.of(use), 0);
    if (mask == nullptr) return 1;
    return mask->kept(mask->rows() == 1 ? 0 : sample_, column) ? mask->scale() : 0;
  }

  static Local activation(Activation kind, double a) {
    const double y = plain_activation(kind, a);
    return {y, detail::slope(kind, y)};
  }

  [[nodiscard]] Local local(const Node& node, Index i) const {
    const double a = value(node.operands.front())[i], b = value(node.operands.back())[i];
    const double a_is_larger = a == b ? 0.5 : static_cast<double>(a > b);
    switch (node.operation) {
      case Operation::add:
        return {a + b, 1, 1};
      case Operation::subtract:
        return {a - b, 1, -1};
      case Operation::multiply:
        return {a * b, b, a};
      case Operation::divide:
        return {a / b, 1 / b, -a / b / b};
      case Operation::max:
        return {std::max(a, b), a_is_larger, 1 - a_is_larger};
      case Operation::min:
        return {std::min(a, b), 1 - a_is_larger, a_is_larger};
      case Operation::tanh:
        return activation(Activation::tanh, a);
      case Operation::sigmoid:
        return activation(Activation::sigmoid, a);
      case Operation::relu:
        return activation(Activation::relu, a);
      case Operation::hard_sigmoid:
        return activation(Activation::hard_sigmoid, a);
      case Operation::exp:
        return {std::exp(a), std::exp(a)};
      case Operation::log:
        return {std::log(a), 1 / a};
      case Operation::sqrt:
        return {std::sqrt(a), 0.5 / std::sqrt(a)};
      case Operation::softplus:
        return {std::log1p(std::exp(a)), 1 / (1 + std::exp(-a))};
      default:
        return {factor(node.mask, i) == 0 ? 0 : a * factor(node.mask, i), factor(node.mask, i)};
    }
  }

  struct Moments {
    double mean = 0, deviation = 0;
  };

  [[nodiscard]] Moments moments(const Node& node) const {
    const auto size = static_cast<double>(node.width);
    Moments result;
    for (const double a : row(node.operands[0])) result.mean += node.operation == Operation::layer_norm ? a / size : 0;
    for (const double a : row(node.operands[0])) result.deviation += (a - result.mean) * (a - result.mean) / size;
    result.deviation = std::sqrt(result.deviation + node.number);
    return result;
  }

  /// Calls visit(the term, the place in its operand, that of its row of weights) for the terms that are kept.
  template <class Visit>
  void for_each_term(const Node& sum, const Visit& visit) const {
    for (std::size_t k = 0; k < sum.terms.size(); ++k) {
      const detail::SumTerm& term = sum.terms[k];
      const Index cols = call_->graph.weight(term.weight).cols;
      for (Index i = 0; i < sum.operands[k].width; ++i) {
        const double scale = factor(term.mask, i);
        if (scale != 0) visit(term, sum.operands[k].part(i, 1), scale, (term.first_row + i) * cols + term.first_column);
      }
    }
  }

  [[nodiscard]] const double* weights(int i) const {
    const Matrix<double>* const matrix = call_->weights[static_cast<std::size_t>(i)];
    return matrix != nullptr ? matrix->data() : nullptr;
  }
  [[nodiscard]] double* d_weights(int i) const { return call_->d_weights[static_cast<std::size_t>(i)].data(); }

  void compute(const Node& node, double* y) const {
    switch (node.operation) {
      case Operation::input:
      case Operation::state:
        break;
      case Operation::vector:
        if (weights(node.index) != nullptr) std::copy_n(weights(node.index), node.width, y);
        break;
      case Operation::number:
        std::fill_n(y, node.width, node.number);
        break;
      case Operation::zoneout_mask:
        for (Index i = 0; i < node.width; ++i) {
          const detail::Masks masks = call_->masks.of(node.mask);
          y[i] = masks.empty() ? 1 - node.number : static_cast<double>(masks[0].kept(t_ * call_->batch + sample_, i));
        }
        break;
      case Operation::sum:
        for_each_term(node, [&](const detail::SumTerm& term, Slice a, double scale, Index start) {
          plain_add_scaled(y + term.columns.begin, weights(term.weight) + start, *value(a) * scale,
                           term.columns.size());
        });
        break;
      case Operation::concatenate:
        for (const Slice part : node.operands) y = std::copy_n(value(part), part.width, y);
        break;
      case Operation::broadcast:
        std::fill_n(y, node.width, *value(node.operands[0]));
        break;
      case Operation::row_sum:
        for (const double a : row(node.operands[0])) *y += a;
        break;
      case Operation::layer_norm:
      case Operation::rms_norm: {
        const Moments of_row = moments(node);
        for (const double a : row(node.operands[0])) *y++ = (a - of_row.mean) / of_row.deviation;
        break;
      }
      default:
        for (Index i = 0; i < node.width; ++i) y[i] = local(node, i).value;
    }
  }

  void differentiate(const Node& node, const double* y, const double* d) {
    if (node.operation == Operation::vector) plain_add_scaled(d_weights(node.index), d, 1, node.width);
    if (node.operands.empty()) return;
    double* const d_a = gradient(node.operands[0]);
    switch (node.operation) {
      case Operation::sum:
        for_each_term(node, [&](const detail::SumTerm& term, Slice a, double scale, Index start) {
          const double* const d_sums = d + term.columns.begin;
          *gradient(a) += scale * plain_dot(d_sums, weights(term.weight) + start, term.columns.size());
          plain_add_scaled(d_weights(term.weight) + start, d_sums, *value(a) * scale, term.columns.size());
        });
        break;
      case Operation::concatenate:
        for (const Slice part : node.operands)
          plain_add_scaled(gradient(part), std::exchange(d, d + part.width), 1, part.width);
        break;
      case Operation::broadcast:
        for (Index i = 0; i < node.width; ++i) *d_a += d[i];
        break;
      case Operation::row_sum:
        for (Index i = 0; i < node.operands[0].width; ++i) d_a[i] += *d;
        break;
      case Operation::layer_norm:
      case Operation::rms_norm: {
        const auto size = static_cast<double>(node.width);
        const double along_y = plain_dot(d, y, node.width) / size, deviation = moments(node).deviation;
        double mean = 0;
        for (Index i = 0; i < node.width && node.operation == Operation::layer_norm; ++i) mean += d[i] / size;
        for (Index i = 0; i < node.width; ++i) d_a[i] += (d[i] - mean - y[i] * along_y) / deviation;
        break;
      }
      default:
        for (Index i = 0; i < node.width; ++i) {
          const Local slopes = local(node, i);
          d_a[i] += d[i] * slopes.by_a;
          gradient(node.operands.back())[i] += d[i] * slopes.by_b;
        }
    }
  }

  Call* call_;
  Index t_, sample_;
  std::vector<Row> values_, gradients_;  // by node
};

/// Padding, resets and the direction, around those steps.
class PlainCell {
 public:
  explicit PlainCell(const Problem& problem) : p_(problem) {
    for (const CellWeight& weight : shape_.weights) {
      call_.weights.push_back(p_.tensors.contains(weight.name) ? &p_.tensors.at(weight.name) : nullptr);
      call_.d_weights.emplace_back(Matrix<double>::Zero(weight.rows, weight.cols));
    }
    Index offset = 0;
    for (const auto& [width, rate] : shape_.zoneout_masks) {
      zoneout_masks_.emplace_back(p_.steps * p_.batch, width,
                                  Dropout{.rate = rate, .key = p_.zoneout_key, .offset = offset});
      offset += p_.steps * p_.batch * width;
    }
    if (p_.training) call_.masks = {p_.input_masks, p_.recurrent_masks, zoneout_masks_};
  }

  Tensors solve() {
    const detail::FlushSubnormals flush;  // as the cells do
    make("y", p_.steps * p_.batch, shape_.outputs);
    if (p_.definition) make("last", p_.batch, shape_.outputs);
    make_states("h", "c");
    if (p_.training) make("d_x", p_.steps * p_.batch, shape_.inputs);
    if (p_.training) make_states("d_h0", "d_c0");
    for (Index b = 0; b < p_.batch; ++b) solve_sample(b);
    for (std::size_t i = 0; i < shape_.weights.size() && p_.training; ++i) {
      if (call_.weights[i] != nullptr) results_["d_" + shape_.weights[i].name] = call_.d_weights[i];
    }
    return results_;
  }

 private:
  void make(const std::string& name, Index rows, Index cols) { results_[name] = Matrix<double>::Zero(rows, cols); }
  void make_states(const std::string& h, const std::string& c) {
    make(h, p_.batch, shape_.h_size);
    if (shape_.c_size > 0) make(c, p_.batch, shape_.c_size);
  }

  /// Zeros if the tensor is absent.
  [[nodiscard]] Row read(const std::string& name, Index r, Index first, Index count) const {
    if (!p_.tensors.contains(name)) return Row(static_cast<std::size_t>(count));
    const double* const start = &p_.tensors.at(name)(r, first);
    return {start, start + count};
  }
  void write(const std::string& name, Index r, Index first, const Row& row) {
    std::copy(row.begin(), row.end(), &results_.at(name)(r, first));
  }

  [[nodiscard]] std::vector<Row> read_states(const std::string& h, const std::string& c, Index b) const {
    std::vector<Row> states;
    Index first = 0;
    for (const detail::StateOfGraph& state : graph_->states) {
      const Index width = state.before.width;
      states.push_back(states.empty() ? read(h, b, 0, width) : read(c, b, std::exchange(first, first + width), width));
    }
    return states;
  }
  void write_states(const std::string& h, const std::string& c, Index b, const std::vector<Row>& states) {
    Index first = 0;
    for (const Row& state : states) {
      if (&state == states.data()) {
        write(h, b, 0, state);
      } else {
        write(c, b, std::exchange(first, first + std::ssize(state)), state);
      }
    }
  }

  /// The state whose new value is the output, if there is one. Before a valid step, `last` is that state.
  Row* state_of_output(std::vector<Row>& states) const {
    for (std::size_t i = 0; i < states.size(); ++i) {
      if (graph_->states[i].after == graph_->output) return &states[i];
    }
    return nullptr;
  }

  void solve_sample(Index b) {
    struct Visit {
      Index row;
      bool reset, has_output;
      std::optional<PlainStep> step = {};
    };
    const Row zeros(static_cast<std::size_t>(shape_.outputs));
    std::vector<Visit> visits;
    std::vector<Row> states = read_states("h0", "c0", b);
    Row output = state_of_output(states) != nullptr ? *state_of_output(states) : zeros;
    for (Index n = 0; n < p_.steps; ++n) {
      const Index t = p_.options.reverse ? p_.steps - 1 - n : n, row = t * p_.batch + b;
      const bool reset = p_.reset && (*p_.reset)(row);
      const bool valid = p_.lengths ? t < p_.lengths->at(static_cast<std::size_t>(b)) : !p_.valid || (*p_.valid)(row);
      const bool repeats =
          p_.options.padded_output == PaddedOutput::repeat && n > 0 && visits.back().has_output && !reset;
      Visit& visit = visits.emplace_back(Visit{.row = row, .reset = reset, .has_output = valid || repeats});
      if (reset) states = read_states("", "", b);
      if (reset) output = zeros;
      if (valid) output = visit.step.emplace(call_, t, b, &p_.tensors.at("x")(row, 0), states).output();
      if (visit.has_output) write("y", row, 0, output);
    }
    write_states("h", "c", b, states);
    if (p_.definition) write("last", b, 0, output);
    if (!p_.training) return;

    std::vector<Row> d_states = read_states("d_h", "d_c", b);
    Row d_output = read("d_last", b, 0, shape_.outputs);
    for (auto visit = visits.rbegin(); visit != visits.rend(); ++visit) {
      if (visit->has_output)
        plain_add_scaled(d_output.data(), read("d_y", visit->row, 0, shape_.outputs).data(), 1, shape_.outputs);
      if (visit->step) visit->step->backward(d_output, d_states, &results_.at("d_x")(visit->row, 0));
      if (visit->step || visit->reset) d_output = zeros;
      if (visit->reset) d_states = read_states("", "", b);
    }
    if (Row* const d_state = state_of_output(d_states))
      plain_add_scaled(d_state->data(), d_output.data(), 1, shape_.outputs);
    write_states("d_h0", "d_c0", b, d_states);
  }

  const Problem& p_;
  std::shared_ptr<const detail::Graph> graph_ = p_.graph();
  const detail::CellShape& shape_ = graph_->shape;
  std::vector<DropoutMask> zoneout_masks_;
  PlainStep::Call call_{.graph = *graph_, .batch = p_.batch};
  Tensors results_;
};

inline Tensors solve_plainly(const Problem& problem) { return PlainCell(problem).solve(); }

/// Holds the gradients to central differences of the loss that has the problem's d_y, d_last, d_h and d_c.
inline void expect_central_differences(const Problem& problem, Random& random, const Context& context = {}) {
  const auto loss_of = [&](const Problem& changed) {
    double loss = 0;
    for (const auto& [name, value] : solve<double>(changed, Backend::standard, context)) {
      if (problem.tensors.contains("d_" + name)) loss += value.cwiseProduct(problem.tensors.at("d_" + name)).sum();
    }
    return loss;
  };
  const Tensors gradients = solve<double>(problem, Backend::standard, context);
  for (const auto& [name, value] : problem.tensors) {
    if (name.starts_with("d_")) continue;
    constexpr double delta = 1e-6;
    const Matrix<double> direction = random.matrix<double>(value.rows(), value.cols());
    Problem above = problem, below = problem;
    above.tensors[name] += delta * direction;
    below.tensors[name] -= delta * direction;
    const double expected = (loss_of(above) - loss_of(below)) / (2 * delta);
    EXPECT_NEAR(gradients.at("d_" + name).cwiseProduct(direction).sum(), expected, 1e-7 * (1 + std::abs(expected)))
        << name;
  }
}

}  // namespace trainkern::test
