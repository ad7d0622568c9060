#include "dropout/plain.hpp"
#include "support/errors.hpp"
#include "trainkern/rnn.hpp"

namespace trainkern::test {
namespace {

TEST(MaskCache, MasksLastForASequenceAndNoLonger) {
  RnnMaskCache cache({0.3, 0.3, 4}, SeedGenerator(1));
  Matrix<bool> previous;
  for (const Index batch : {4, 4, 9, 1, 4}) {
    const auto sequence = cache.sequence();
    const auto masks = cache.input_masks(batch, 50);
    ASSERT_EQ(masks.size(), 4U);
    const Matrix<bool> first = kept_of(masks[0]);
    EXPECT_FALSE(same_bits(first, previous));
    EXPECT_FALSE(same_bits(first, kept_of(masks[1])));
    EXPECT_FALSE(same_bits(first, kept_of(cache.recurrent_masks(batch, 50)[0])));
    EXPECT_TRUE(same_bits(first, kept_of(cache.input_masks(batch, 50)[0])));
    previous = first;
  }
}

TEST(MaskCache, MasksThatTheBatchSharesHaveOneRowAndApplyToAll) {
  RnnMaskCache cache({.dropout = 0.5, .recurrent_dropout = 0.5, .mask_count = 3, .shared_by_batch = true},
                     SeedGenerator(1));
  const auto sequence = cache.sequence();
  EXPECT_EQ(cache.recurrent_masks(6, 20)[2].rows(), 1);
  const DropoutMask& mask = cache.input_masks(6, 50)[0];
  Matrix<float> x = Matrix<float>::Ones(6, 50);
  mask.apply(x, x);
  for (Index i = 0; i < x.size(); ++i) EXPECT_EQ(x(i), mask.kept(0, i % 50) ? 2 : 0);
  Matrix<float> fewer_rows(5, 50);
  EXPECT_REFUSED("out is 5 x 50, but must be 6 x 50", mask.apply(x, fewer_rows));
  EXPECT_REFUSED("asked for 6 x 51, but this sequence's masks are 1 x 50", cache.input_masks(6, 51));
}

TEST(MaskCache, AnExceptionLeavesNoStaleMask) {
  RnnMaskCache cache({0.3, 0.3}, SeedGenerator(1));
  Matrix<bool> before;
  const auto failing_call = [&] {
    const auto sequence = cache.sequence();
    before = kept_of(cache.input_masks(4, 50)[0]);
    cache.input_masks(5, 50);
  };
  EXPECT_REFUSED("asked for 5 x 50, but this sequence's masks are 4 x 50", failing_call());
  const auto sequence = cache.sequence();
  EXPECT_FALSE(same_bits(before, kept_of(cache.input_masks(4, 50)[0])));
}

TEST(MaskCache, EachKindResetsOnItsOwn) {
  RnnMaskCache cache({0.3, 0.3}, SeedGenerator(1));
  const auto sequence = cache.sequence();
  const auto keys_used = [&] {
    cache.input_masks(2, 3);
    cache.recurrent_masks(2, 3);
    return cache.seeds().state().stream;
  };
  EXPECT_EQ(keys_used(), 2U);
  cache.reset_input_masks();
  EXPECT_EQ(keys_used(), 3U);
  cache.reset_recurrent_masks();
  EXPECT_EQ(keys_used(), 4U);
  cache.reset();
  EXPECT_EQ(keys_used(), 6U);
}

TEST(MaskCache, EachMaskHasItsOwnRate) {
  const auto dropped = [](std::span<const DropoutMask> masks) {
    return masks.empty() ? 0 : 1 - converted<double>(kept_of(masks[0])).mean();
  };
  for (const RnnDropout rates : {RnnDropout{0, 0.5}, RnnDropout{0.5, 0}, RnnDropout{0.1, 0.7}}) {
    RnnMaskCache cache(rates, SeedGenerator(1));
    const auto sequence = cache.sequence();
    EXPECT_NEAR(dropped(cache.input_masks(100, 200)), rates.dropout, 0.015);
    EXPECT_NEAR(dropped(cache.recurrent_masks(100, 300)), rates.recurrent_dropout, 0.015);
    EXPECT_EQ(cache.input_masks(100, 200).empty(), rates.dropout == 0);
  }
}

TEST(MaskCache, BadUseIsRefused) {
  EXPECT_REFUSED("recurrent_dropout is -0.1", RnnMaskCache({0, -0.1}, SeedGenerator(1)));
  EXPECT_REFUSED("mask_count is 0", RnnMaskCache({0, 0, 0}, SeedGenerator(1)));
  RnnMaskCache cache({0.3, 0.3}, SeedGenerator(1));
  EXPECT_REFUSED("only inside a sequence", cache.input_masks(2, 3));
  const auto sequence = cache.sequence();
  EXPECT_REFUSED("open already", cache.sequence());
  EXPECT_REFUSED("negative", cache.input_masks(-2, 3));
  EXPECT_EQ(cache.seeds().state().stream, 0U);
}

}  // namespace
}  // namespace trainkern::test
