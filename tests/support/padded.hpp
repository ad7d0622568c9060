#pragma once

#include "support/matrices.hpp"

namespace trainkern::test {

/// A matrix as the left columns of a wider one. The others are NaN, so that reading or writing one shows.
template <class T>
class Padded {
 public:
  explicit Padded(const Matrix<T>& values) : wide_(nans<T>(values.rows(), values.cols() + margin)) {
    wide_.leftCols(values.cols()) = values;
  }
  /// All NaN, for an output.
  Padded(Index rows, Index cols) : wide_(nans<T>(rows, cols + margin)) {}

  [[nodiscard]] MatrixView<T> view() { return wide_.leftCols(wide_.cols() - margin); }

  /// Fails the test if the margin was written.
  [[nodiscard]] Matrix<T> values() const {
    if (wide_.rows() == 0) return nans<T>(0, wide_.cols() - margin);  // Eigen would offset its null pointer
    EXPECT_TRUE(same_bits(wide_.rightCols(margin), nans<T>(wide_.rows(), margin))) << "past the end of a row";
    return wide_.leftCols(wide_.cols() - margin);
  }

 private:
  static constexpr Index margin = 3;
  Matrix<T> wide_;
};

}  // namespace trainkern::test
