#include <gtest/gtest.h>

#include <array>
#include <type_traits>
#include <vector>
#include <version>

#include "support/errors.hpp"
#include "support/matrices.hpp"
#include "trainkern/dropout.hpp"
#include "trainkern/rnn.hpp"

#if defined(__cpp_lib_mdspan)
#include <mdspan>
#define MDSPAN_NAMESPACE ::std
#elif __has_include(<cuda/std/mdspan>)
#include <cuda/std/mdspan>
#define MDSPAN_NAMESPACE ::cuda::std
#endif

namespace trainkern::test {
namespace {

#if defined(MDSPAN_NAMESPACE)
namespace md = MDSPAN_NAMESPACE;

template <std::size_t rank, class T = float, class Layout = md::layout_right>
using Span = md::mdspan<T, md::dextents<std::size_t, rank>, Layout>;

template <std::size_t rank>
Span<rank, float, md::layout_stride> strided(float* data, md::array<std::size_t, rank> sizes,
                                             md::array<std::size_t, rank> strides) {
  return {data, {md::dextents<std::size_t, rank>(sizes), strides}};
}

static_assert(std::is_convertible_v<Span<2>, MatrixView<const float>>);
static_assert(std::is_convertible_v<const Span<2>&, MatrixView<float>>);
static_assert(!std::is_constructible_v<MatrixView<float>, Span<2, const float>>);
static_assert(!std::is_constructible_v<MatrixView<float>, Span<2, double>>);
static_assert(!std::is_constructible_v<MatrixView<float>, Span<3>>);
static_assert(!std::is_constructible_v<VectorView<float>, Span<2>>);
static_assert(!std::is_constructible_v<SequenceView<float>, Span<2>>);

struct OtherAccessor : md::default_accessor<float> {};
static_assert(detail::has_default_accessor<Span<1>>);
static_assert(!detail::has_default_accessor<md::mdspan<float, md::extents<int, 2>, md::layout_right, OtherAccessor>>);

TEST(Mdspan, BecomesAViewOfTheSameElements) {
  std::vector<float> data(100);
  const VectorView<float> vector = Span<1>(data.data() + 1, 7);
  EXPECT_EQ(vector.data(), &data[1]);
  EXPECT_EQ(vector.size(), 7);

  const MatrixView<const float> fixed = md::mdspan<float, md::extents<int, 3, 5>>(data.data());
  EXPECT_EQ(&fixed(2, 4), &data[14]);
  const MatrixView<float> block = strided<2>(data.data(), {3, 5}, {8, 1});
  EXPECT_EQ(block.size(), 15);
  EXPECT_EQ(&block(2, 4), &data[20]);
  const MatrixView<float> column = Span<2, float, md::layout_left>(data.data(), 4, 1);
  EXPECT_EQ(&column(3, 0), &data[3]);

  const SequenceView<float> batch_first = strided<3>(data.data(), {4, 2, 5}, {5, 20, 1});
  EXPECT_EQ(batch_first.steps(), 4);
  EXPECT_EQ(batch_first.batch(), 2);
  EXPECT_EQ(&batch_first(3, 1, 4), &data[39]);
  EXPECT_TRUE(MatrixView<float>(Span<2>(nullptr, 0, 5)).given());
  EXPECT_EQ(SequenceView<float>(Span<3>(nullptr, 3, 0, 5)).features(), 5);
}

TEST(Mdspan, WithGapsInItsLastAxisIsRefused) {
  std::vector<float> data(100);
  EXPECT_REFUSED("must be contiguous, but lie 2 apart", VectorView<float>(strided<1>(data.data(), {3}, {2})));
  EXPECT_REFUSED("a row must be contiguous, but its elements lie 3 apart",
                 MatrixView<float>(Span<2, float, md::layout_left>(data.data(), 3, 5)));
  EXPECT_REFUSED("features must be contiguous, but lie 6 apart",
                 SequenceView<float>(Span<3, float, md::layout_left>(data.data(), 2, 3, 5)));
}

TEST(Mdspan, IsAnArgumentOfTheKernels) {
  Random random(1);
  const Matrix<float> x = random.matrix(6, 4), bias = random.matrix(1, 4), kernel = random.matrix(4, 16);
  Matrix<float> expected = nans(6, 4), out = expected;
  const Dropout options{.rate = 0.3, .key = {1, 2}};
  const Span<2, const float> rows(x.data(), 6, 4);
  bias_dropout_add(x, bias, x, expected, options);
  bias_dropout_add(rows, Span<1, const float>(bias.data(), 4), rows, Span<2>(out.data(), 6, 4), options);
  EXPECT_TRUE(same_bits(out, expected));

  LstmCell<float> cell(4, 4);
  cell.set_weights({.kernel = Span<2, const float>(kernel.data(), 4, 16), .recurrent_kernel = kernel});
  cell.forward({.x = time_major(x, 2), .y = time_major(expected, 2)});
  cell.forward({.x = time_major(rows, 2), .y = Span<3>(out.data(), 3, 2, 4)});
  EXPECT_TRUE(same_bits(out, expected));
}
#else
TEST(Mdspan, BecomesAViewOfTheSameElements) { GTEST_SKIP() << "there is no mdspan here"; }
#endif

}  // namespace
}  // namespace trainkern::test
