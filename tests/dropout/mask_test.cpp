#include "dropout/plain.hpp"
#include "support/allocations.hpp"
#include "support/errors.hpp"

#if __has_include(<Random123/philox.h>) && defined(__x86_64__)
#include <Random123/philox.h>
#define HAS_RANDOM123
#endif

namespace trainkern::test {
namespace {

ISA_SUITE(Masks);

TEST_P(Masks, EqualThoseOfRandom123) {
#if defined(HAS_RANDOM123)
  using detail::high_word, detail::low_word;
  const Dropout options{
      .rate = 0.3, .key = {0x0123456789ABCDEF, 0xFEDCBA9876543210}, .offset = (Index{1} << 35) - 1000};
  const DropoutMask mask(1, 3000, options, context());
  for (Index c = 0; c < mask.cols(); ++c) {
    const auto i = static_cast<std::uint64_t>(options.offset + c);
    const auto [seed, stream] = options.key;
    const auto block = philox4x32_R(10, {{low_word(i / 8), high_word(i / 8), low_word(stream), high_word(stream)}},
                                    {{low_word(seed), high_word(seed)}});
    ASSERT_EQ(mask.kept(0, c), (block.v[i % 8 / 2] >> (i % 2 * 16) & 0xFFFF) >= 19661) << c;
  }
#else
  GTEST_SKIP() << "Random123 is not installed";
#endif
}

TEST_P(Masks, FollowTheRuleAndApplyLikeDropout) {
  Random random(1);
  for (int trial = 0; trial < 150; ++trial) {
    const Index rows = random.between(0, 6), cols = random.between(0, trial % 2 == 0 ? 40 : 700);
    const Dropout options = random_dropout(random, cols);
    const DropoutMask mask(rows, cols, options, context());
    for (Index i = 0; i < rows * cols; ++i)
      ASSERT_EQ(mask.kept(i / cols, i % cols), plain_kept(options, cols, i / cols, i % cols)) << trial;
    const auto expect_like_dropout = [&](auto x) {
      auto expected = x;
      dropout(x, expected, options, context());
      mask.apply(x, x, context());
      EXPECT_TRUE(same_bits(x, expected)) << trial;
    };
    expect_like_dropout(random.matrix<float>(rows, cols));
    expect_like_dropout(random.matrix<double>(rows, cols));
    expect_like_dropout(random.matrix<Eigen::bfloat16>(rows, cols));
  }
}

TEST_P(Masks, AreTheSameOnAnyNumberOfThreads) {
  Random random(2);
  for (const Index rows : {2, 301}) {
    const Dropout options{.rate = 0.1, .key = {1, 2}, .offset = 3};
    const Matrix<float> x = random.matrix(rows, 120'001 / rows);
    Matrix<float> expected = x, out = x;
    dropout(x, expected, options, context());
    for (const int threads : {2, 3, 7}) {
      ThreadExecutor executor(threads);
      DropoutMask(x.rows(), x.cols(), options, context(&executor)).apply(x, out, context(&executor));
      EXPECT_TRUE(same_bits(out, expected));
      EXPECT_EQ(executor.runs(), 2);
    }
  }
}

TEST(Mask, RedrawKeepsShapeAndPlaceAndDoesNotAllocate) {
  DropoutMask mask(5, 70, {.rate = 0.3, .key = {1, 0}, .offset = 9, .row_pitch = 100});
  EXPECT_EQ(allocations_when_warm([&] { mask.redraw({1, 1}); }), 0);
  EXPECT_REFUSED("needs a key", mask.redraw({}));
  EXPECT_TRUE(same_bits(kept_of(mask),
                        kept_of(DropoutMask(5, 70, {.rate = 0.3, .key = {1, 1}, .offset = 9, .row_pitch = 100}))));
}

TEST(Mask, FromKeptHoldsWhatItWasGiven) {
  const Matrix<bool> kept = kept_of(DropoutMask(4, 67, {0.4, {1, 0}}));
  const DropoutMask mask = DropoutMask::from_kept(kept, 0.2);
  EXPECT_TRUE(same_bits(kept_of(mask), kept));
  EXPECT_EQ(mask.scale(), 1.25);
}

TEST(Mask, BadInputIsRefused) {
  const DropoutMask mask(2, 3, {});
  Matrix<float> x(2, 4);
  EXPECT_REFUSED("negative", DropoutMask(-1, 3, {}));
  EXPECT_REFUSED("outside a mask of 2 x 3", mask.kept(2, 0));
  EXPECT_REFUSED("x is 2 x 4, but must be 2 x 3", mask.apply(x, x));
  EXPECT_REFUSED("out overlaps x", mask.apply(x.leftCols(3), x.rightCols(3)));
  EXPECT_REFUSED("kept is required", DropoutMask::from_kept({}, 0.1));
}

}  // namespace
}  // namespace trainkern::test
