#pragma once

#include <array>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <streambuf>
#include <string>

#include "batch.hpp"
#include "common/random.hpp"

namespace click_model {

/// The text of a log, made up as it is read, and always the same.
///
/// A column has from 4 to a million categories, of which a few are common. A click's logit adds up a hidden weight of
/// each category, the product of two of those, and the logarithms of two counts.
class GeneratedLog : public std::streambuf {
 public:
  explicit GeneratedLog(std::int64_t lines) : lines_left_(lines) {}

 protected:
  int_type underflow() override {
    if (lines_left_ == 0) return traits_type::eof();
    --lines_left_;
    line_ = "0";
    const double logit = -1.5 + append_counts();
    const double chance = 1 / (1 + std::exp(-logit - append_categories()));
    if (random_.unit() < chance) line_[0] = '1';
    line_ += '\n';
    setg(line_.data(), line_.data(), line_.data() + line_.size());
    return traits_type::to_int_type(line_[0]);
  }

 private:
  static constexpr double share_of_empty_fields = 0.1;

  /// Each of these returns its part of the logit.
  double append_counts() {
    std::array<double, count_columns> logarithms{};
    for (double& logarithm : logarithms) {
      line_ += '\t';
      if (random_.unit() < share_of_empty_fields) continue;
      logarithm = 5 * random_.unit();
      append(static_cast<std::uint32_t>(std::exp(logarithm)) - 1, 10);
    }
    return 0.3 * (logarithms[0] - logarithms[1]);
  }

  double append_categories() {
    std::array<double, category_columns> weights{};
    double sum = 0;
    for (std::size_t column = 0; column < category_columns; ++column) {
      line_ += '\t';
      if (random_.unit() < share_of_empty_fields) continue;
      const auto bits = static_cast<double>(2 + 3 * (column % 7));
      const auto rank = static_cast<std::uint64_t>(std::exp2(bits * random_.unit()));
      const std::uint64_t scrambled = (rank * category_columns + column) * 0x9E3779B97F4A7C15;
      const auto category = static_cast<std::uint32_t>(scrambled >> 32);
      append(category, 16);
      weights[column] = (category % 1001) / 500.0 - 1;
      sum += weights[column];
    }
    return 0.4 * sum + 2 * weights[1] * weights[8];
  }

  void append(std::uint32_t number, int base) {
    std::array<char, 10> digits{};
    line_.append(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number, base).ptr);
  }

  std::int64_t lines_left_;
  example::Random random_{0};
  std::string line_;
};

}  // namespace click_model
