#pragma once

#include <cmath>
#include <cstdint>
#include <map>
#include <vector>

#include "support/matrices.hpp"
#include "trainkern/rules/adam.hpp"

namespace trainkern::test {

using Keys = std::vector<std::int64_t>;

/// Lazy Adam as its equations read, in double, on a std::map.
struct PlainAdam {
  struct Row {
    Eigen::RowVectorXd weights, momentum, velocity;
    std::int64_t count = 0, last_touched = 0;
  };

  AdamOptions options = {};
  std::map<std::int64_t, Row> rows = {};
  std::int64_t steps = 0;

  void insert(std::int64_t key, const Eigen::RowVectorXd& weights) {
    rows.try_emplace(key, Row{weights, 0 * weights, 0 * weights, 0, steps});
  }

  /// Under the keys 0, 1, ...
  void insert_rows(const Matrix<double>& table) {
    for (Index r = 0; r < table.rows(); ++r) insert(r, table.row(r));
  }

  /// Keys that are not there are skipped.
  void step(const Keys& keys, const Matrix<double>& grads) {
    ++steps;
    std::map<std::int64_t, Eigen::RowVectorXd> sums;
    for (Index i = 0; const std::int64_t key : keys)
      sums.try_emplace(key, Eigen::RowVectorXd::Zero(grads.cols())).first->second += grads.row(i++);
    for (const auto& [key, sum] : sums) {
      if (rows.contains(key)) update(rows.at(key), sum);
    }
  }

  /// One part of all rows, in the order of their keys.
  [[nodiscard]] Matrix<double> matrix(Eigen::RowVectorXd Row::*part = &Row::weights) const {
    Matrix<double> result(static_cast<Index>(rows.size()), rows.empty() ? 0 : rows.begin()->second.weights.size());
    for (Index r = 0; const auto& entry : rows) result.row(r++) = entry.second.*part;
    return result;
  }

 private:
  void update(Row& row, const Eigen::RowVectorXd& g) const {
    row.last_touched = steps;
    ++row.count;
    const auto t = static_cast<double>(options.bias_correction == BiasCorrection::per_row ? row.count : steps);
    const double root = std::sqrt(1 - std::pow(options.beta2, t));
    const double epsilon = options.epsilon * (options.epsilon_mode == EpsilonMode::torch_adam ? root : 1);
    const double step_size = options.learning_rate * root / (1 - std::pow(options.beta1, t));
    for (Index c = 0; c < g.size(); ++c) {
      row.momentum[c] = options.beta1 * row.momentum[c] + (1 - options.beta1) * g[c];
      row.velocity[c] = options.beta2 * row.velocity[c] + (1 - options.beta2) * g[c] * g[c];
      row.weights[c] *= 1 - options.learning_rate * options.weight_decay;
      row.weights[c] -= step_size * row.momentum[c] / (std::sqrt(row.velocity[c]) + epsilon);
    }
  }
};

/// Uniform in [low, high].
inline Keys random_keys(Random& random, Index count, Index low, Index high) {
  Keys keys(static_cast<std::size_t>(count));
  for (std::int64_t& key : keys) key = random.between(low, high);
  return keys;
}

/// A matrix of one column.
template <class T = float>
Matrix<T> column_of(std::initializer_list<T> values) {
  Matrix<T> result(static_cast<Index>(values.size()), 1);
  std::copy(values.begin(), values.end(), result.data());
  return result;
}

}  // namespace trainkern::test
