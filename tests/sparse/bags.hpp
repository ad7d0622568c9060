#pragma once

#include <cmath>
#include <map>
#include <vector>

#include "support/plain_adam.hpp"
#include "trainkern/trainkern.hpp"

namespace trainkern::test {

using Shapes = std::vector<TableShape>;

/// Random bags for some tables. Some are empty, and some ids are -1.
struct BagBatch {
  Keys ids, offsets{0};
  std::vector<float> weights;
  Matrix<float> d_out;

  BagBatch(Random& random, const Shapes& shapes, Index bags, Index longest, Index shortest = 0) {
    Index cols = 0;
    for (const TableShape& shape : shapes) {
      for (Index bag = 0; bag < bags; ++bag) {
        const Keys some = random_keys(random, random.between(shortest, longest), -1, shape.rows - 1);
        ids.insert(ids.end(), some.begin(), some.end());
        offsets.push_back(std::ssize(ids));
      }
      cols += shape.cols;
    }
    while (weights.size() < ids.size()) weights.push_back(static_cast<float>(random.real()));
    d_out = random.matrix(bags, cols);
  }
};

/// Many tables under row-wise Adagrad as the equations read, in double.
struct PlainBags {
  std::vector<Matrix<double>> tables;
  RowwiseAdagradOptions options;
  std::map<std::pair<Index, Index>, double> accumulators = {};

  /// Returns the lookup before the step.
  Matrix<double> look_up_and_step(const BagBatch& batch, const PoolOptions<float>& pool) {
    const Index bags = batch.d_out.rows();
    Matrix<double> out = Matrix<double>::Zero(bags, batch.d_out.cols());
    Index first_col = 0;
    for (Index t = 0; t < std::ssize(tables); ++t) {
      Matrix<double>& table = tables.begin()[t];
      std::map<Index, std::vector<double>> sums;
      for (Index bag = 0; bag < bags; ++bag) {
        const Keys kept = positions_of(batch, t * bags + bag, pool);
        for (Index c = 0; c < table.cols(); ++c) {
          for (const std::int64_t i : kept) {
            const Index id = batch.ids.begin()[i];
            const double factor = factor_of(table, batch, kept, i, c, pool);
            out(bag, first_col + c) += factor * table(id, c);
            sums.try_emplace(id, table.cols()).first->second.begin()[c] += factor * batch.d_out(bag, first_col + c);
          }
        }
      }
      for (const auto& [id, sum] : sums) update(accumulators[{t, id}], &table(id, 0), sum);
      first_col += table.cols();
    }
    return out;
  }

 private:
  static Keys positions_of(const BagBatch& batch, Index bag, const PoolOptions<float>& pool) {
    Keys kept;
    for (Index i = batch.offsets.begin()[bag]; i < batch.offsets.begin()[bag + 1]; ++i) {
      if (batch.ids.begin()[i] != -1 && batch.ids.begin()[i] != pool.padding_row) kept.push_back(i);
    }
    return kept;
  }

  static double factor_of(const Matrix<double>& table, const BagBatch& batch, const Keys& kept, Index i, Index c,
                          const PoolOptions<float>& pool) {
    if (pool.pooling == Pooling::mean) return 1 / static_cast<double>(kept.size());
    if (pool.pooling == Pooling::sum) return pool.weights.given() ? pool.weights[i] : 1;
    const auto lower = [&](Index a, Index b) {
      return table(batch.ids.begin()[a], c) < table(batch.ids.begin()[b], c);
    };
    return *std::max_element(kept.begin(), kept.end(), lower) == i ? 1 : 0;
  }

  void update(double& accumulator, double* weights, const std::vector<double>& gradient) const {
    for (const double g : gradient) accumulator += g * g / static_cast<double>(gradient.size());
    for (const double g : gradient) {
      *weights *= 1 - options.learning_rate * options.weight_decay;
      *weights++ -= options.learning_rate * g / (std::sqrt(accumulator) + options.epsilon);
    }
  }
};

template <class Tables>
testing::AssertionResult same_weights(const Tables& actual, const Tables& expected) {
  for (Index table = 0; table < expected.tables(); ++table) {
    if (!same_bits(actual.table(table), expected.table(table)))
      return testing::AssertionFailure() << "table " << table << " differs";
  }
  return testing::AssertionSuccess();
}

using AdagradBags = EmbeddingBags<float, RowwiseAdagradOptions>;

}  // namespace trainkern::test
