#include <array>
#include <span>
#include <type_traits>
#include <vector>

#include "support/errors.hpp"
#include "trainkern/core/sequence_view.hpp"

namespace trainkern::test {
namespace {

static_assert(std::is_convertible_v<Matrix<float>&, MatrixView<const float>>);
static_assert(std::is_convertible_v<MatrixView<float>, MatrixView<const float>>);
static_assert(std::is_convertible_v<std::span<float>, VectorView<float>>);
static_assert(!std::is_constructible_v<MatrixView<float>, const Matrix<float>&>);
static_assert(!std::is_constructible_v<MatrixView<float>, MatrixView<const float>>);
static_assert(!std::is_constructible_v<MatrixView<double>, Matrix<float>&>);
static_assert(!std::is_constructible_v<MatrixView<const float>, Matrix<float>>);
static_assert(!std::is_constructible_v<VectorView<const float>, std::vector<float>>);

TEST(Views, OnlyBracesAreAbsent) {
  Matrix<float> unsized;
  const std::vector<float> empty;
  EXPECT_FALSE(MatrixView<float>{}.given());
  EXPECT_FALSE(VectorView<const float>(MatrixView<float>{}).given());
  EXPECT_FALSE(SequenceView<const float>(time_major(MatrixView<float>{}, 3)).given());
  EXPECT_TRUE(MatrixView<float>(unsized).given());
  EXPECT_TRUE(VectorView<const float>(empty).given());
}

TEST(Views, ABlockKeepsItsPlaceInTheMatrix) {
  Matrix<float> matrix = Matrix<float>::Zero(5, 7);
  const MatrixView<float> view = matrix.block(1, 2, 3, 4);
  view(2, 3) = 1;
  view.row(0)[1] = 2;
  view.eigen()(1, 0) = 3;
  EXPECT_EQ(view.row_stride(), 7);
  EXPECT_EQ((std::array{matrix(3, 5), matrix(1, 3), matrix(2, 2), matrix.sum()}), (std::array<float, 4>{1, 2, 3, 6}));
}

TEST(Views, TheTransposeOfAColumnMajorMatrixHasItsColumnsAsRows) {
  Eigen::MatrixXf samples(4, 3);
  const MatrixView<float> view = samples.transpose();
  EXPECT_EQ(view.rows(), 3);
  EXPECT_EQ(&view(2, 1), &samples(1, 2));
}

TEST(Views, AVectorIsAnyContiguousLine) {
  Matrix<float> matrix(3, 4), one_row(1, 5);
  Eigen::VectorXf column(6);
  EXPECT_EQ(VectorView<float>(matrix.row(1)).data(), &matrix(1, 0));
  EXPECT_EQ(VectorView<float>(one_row).size(), 5);
  EXPECT_EQ(VectorView<float>(column).size(), 6);
  EXPECT_EQ(MatrixView<float>(column).rows(), 6);
  EXPECT_REFUSED("contiguous", VectorView<float>(matrix.col(1)));
  EXPECT_REFUSED("one row or column", VectorView<float>(matrix));
}

TEST(Views, SequencesFindTheirRows) {
  Matrix<float> matrix(6, 4);
  EXPECT_EQ(&time_major(matrix, 2)(2, 1, 3), &matrix(5, 3));
  EXPECT_EQ(&batch_major(matrix, 2).step(1)(1, 0), &matrix(4, 0));
  EXPECT_EQ(time_major(matrix.topRows(0), 0).steps(), 0);
  EXPECT_REFUSED("6 rows, which is no multiple of the batch size 4", time_major(matrix, 4));
  EXPECT_REFUSED("batch size 0", batch_major(matrix, 0));
}

TEST(Views, ImpossibleShapesAreRefused) {
  std::array<float, 12> data{};
  EXPECT_REFUSED("negative", MatrixView<float>(data.data(), -1, 3));
  EXPECT_REFUSED("row_stride is 2", MatrixView<float>(data.data(), 3, 4, 2));
  EXPECT_REFUSED("null", MatrixView<float>(nullptr, 3, 4));
  EXPECT_REFUSED("null", VectorView<float>(nullptr, 3));
  EXPECT_REFUSED("batch_stride is 1", SequenceView<float>(data.data(), 2, 2, 3, 6, 1));
  EXPECT_REFUSED("contiguous", MatrixView<float>(Eigen::Map<Matrix<float>, 0, Eigen::Stride<6, 2>>(data.data(), 2, 3)));
}

}  // namespace
}  // namespace trainkern::test
