#pragma once

// Definitions that are drawn from all operations. Their values stay moderate, so that rounding errors do too.

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "rnn/problem.hpp"

namespace trainkern::test {

class RandomCell {
 public:
  /// Widths are drawn up to the cell's units.
  static CellDefinition definition(std::uint64_t seed) {
    return [seed](CellBuilder& cell) { RandomCell(cell, seed).define(); };
  }

 private:
  RandomCell(CellBuilder& cell, std::uint64_t seed) : cell_(cell), random_(seed) {}

  void define() {
    std::vector<CellValue> states;
    for (Index left = random_.pick({0, 1, 1, 2, 2, 3}); left > 0; --left)
      states.push_back(cell_.state(left == 2 ? "h" : name("state"), any_width()));
    values_ = states;
    values_.push_back(cell_.input());
    for (Index left = random_.between(1, 12); left > 0; --left) {
      const CellValue made = make();
      values_.push_back(made);
      unused_.push_back(made);
    }

    std::vector<CellValue> updates;
    for (const CellValue& state : states) {
      updates.push_back(random_.chance(0.8) ? tanh(any(state.width())) : any(state.width()));
      cell_.update(state, updates.back());
    }
    // Whatever has a weight or a mask must reach a result.
    CellValue output = any(any_width());
    for (const CellValue& value : std::vector(unused_)) output = output + 0.5 * fitted(value, output.width());
    if (updates.empty() || random_.chance(0.5)) return cell_.output(output);
    const CellValue last_state = cell_.state(name("state"), output.width());
    const CellValue its_update = tanh(output + last_state);
    cell_.update(last_state, its_update);
    cell_.output(random_.chance(0.5) ? its_update : updates.front());
  }

  std::string name(const char* kind) { return kind + std::to_string(names_++); }
  Index any_width() { return random_.chance(0.5) ? cell_.units() : random_.between(1, cell_.units()); }

  /// Often the newest, so that there are long chains.
  CellValue any() {
    const Index last = std::ssize(values_) - 1;
    return values_[static_cast<std::size_t>(random_.chance(0.4) ? last : random_.between(0, last))];
  }
  CellValue any(Index width) { return fitted(any(), width); }

  CellValue fitted(const CellValue& value, Index width) {
    if (value.width() >= width) return value.columns(random_.between(0, value.width() - width), width);
    if (random_.chance(0.3)) return product(value, width);
    const CellValue rest = any(width - value.width());
    return random_.chance(0.5) ? concatenate(value, rest) : concatenate(rest, value);
  }

  CellValue maybe_masked(const CellValue& value) {
    if (random_.chance(0.5)) return value;
    return random_.chance(0.5) ? cell_.dropout(value) : cell_.recurrent_dropout(value);
  }

  CellValue product(const CellValue& operand, Index width) {
    return cell_.product(name("matrix"), maybe_masked(operand), width);
  }

  static CellValue positive(const CellValue& value) { return softplus(value) + 0.5; }

  CellValue make() {
    const CellValue a = any();
    switch (random_.between(0, 5)) {
      case 0:
        return unary(a);
      case 1:
        return binary(a, random_.chance(0.2) ? any(1) : any(a.width()));
      case 2:
        return with_weights(a);
      case 3:
        return across_columns(a);
      default:
        return products(a);
    }
  }

  CellValue unary(const CellValue& a) {
    switch (random_.between(0, 8)) {
      case 0:
        return exp(tanh(a));
      case 1:
        return log(positive(a));
      case 2:
        return sqrt(positive(a));
      case 3:
        return log_sigmoid(a);
      case 4:
        return silu(a);
      case 5:
        return abs(a);
      case 6:
        return random_.chance(0.5) ? cell_.dropout(a) : cell_.recurrent_dropout(a);
      default:
        return activate(
            random_.pick({Activation::tanh, Activation::sigmoid, Activation::relu, Activation::hard_sigmoid}), a);
    }
  }

  CellValue binary(const CellValue& a, const CellValue& b) {
    switch (random_.between(0, 7)) {
      case 0:
        return a + b;
      case 1:
        return b - a;
      case 2:
        return a * tanh(b);
      case 3:
        return a / positive(b);
      case 4:
        return max(a, b);
      case 5:
        return min(b, a);
      case 6:
        return 1 - min(a, 0.3) / 2 + 0.5 / positive(max(-0.2, b));
      default:
        return cell_.zoneout(a, fitted(b, a.width()), 0.4);
    }
  }

  CellValue with_weights(const CellValue& a) {
    const CellValue gain = cell_.vector(name("vector"), a.width());
    if (random_.chance(0.3)) return a * gain + sigmoid(gain);
    return a * gain + cell_.bias(name("bias"), a.width());
  }

  CellValue across_columns(const CellValue& a) {
    switch (random_.between(0, 3)) {
      case 0:
        return normalize(a, {.kind = random_.pick({Norm::layer, Norm::rms}), .epsilon = 0.2});
      case 1:
        return broadcast(tanh(row_sum(a) / a.width()), any_width());
      case 2: {
        const auto [left, right] = split<2>(fitted(a, 2 * any_width()));
        return left * sigmoid(right);
      }
      default:
        return concatenate(a, any());
    }
  }

  CellValue products(const CellValue& a) {
    const Index width = any_width();
    switch (random_.between(0, 5)) {
      case 0: {
        const Index blocks = random_.between(1, 3);
        const CellValue operand = maybe_masked(fitted(a, blocks * random_.between(1, 9)));
        return cell_.block_product(name("matrix"), operand, blocks * random_.between(1, 9), blocks);
      }
      case 1: {
        const CellMatrix shared = cell_.matrix(name("matrix"), a.width(), width + 1);
        const CellValue first = cell_.product(shared.columns(0, width), maybe_masked(a));
        return first + cell_.product(shared.columns(random_.between(0, 1), width), maybe_masked(any(a.width())));
      }
      case 2: {
        const CellValue from_x = product(cell_.input(), width);
        const CellValue biased = from_x + cell_.bias(name("bias"), width);
        return biased + product(a, width);
      }
      case 3: {
        const CellValue left = maybe_masked(a);
        return cell_.product(name("matrix"), concatenate(left, maybe_masked(any())), width);
      }
      case 4: {
        const CellValue gate = sigmoid(any(a.width()));
        return cell_.product(name("matrix"), gate * maybe_masked(a), width);
      }
      default:
        return product(a, width);
    }
  }

  CellBuilder& cell_;
  Random random_;
  std::vector<CellValue> values_, unused_;
  int names_ = 0;
};

}  // namespace trainkern::test
