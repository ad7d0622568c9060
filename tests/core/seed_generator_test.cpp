#include <set>
#include <type_traits>
#include <utility>

#include "dropout/plain.hpp"
#include "support/errors.hpp"

namespace trainkern::test {
namespace {

static_assert(!std::is_copy_constructible_v<SeedGenerator> && std::is_nothrow_move_constructible_v<SeedGenerator>);

TEST(Seeds, CountStreamsAndResume) {
  SeedGenerator seeds(7), other(1);
  EXPECT_EQ(seeds.next(), (RandomKey{7, 0}));
  other.resume(seeds.state());
  EXPECT_EQ(seeds.next(), (RandomKey{7, 1}));
  EXPECT_EQ(other.next(), (RandomKey{7, 1}));
}

TEST(Seeds, AGeneratorThatWasMovedFromRepeatsNothing) {
  SeedGenerator seeds(7);
  SeedGenerator moved = std::move(seeds);
  EXPECT_EQ(moved.next(), (RandomKey{7, 0}));
  EXPECT_REFUSED("moved from", seeds.next());  // NOLINT(bugprone-use-after-move)
}

TEST(Seeds, ForksDrawNothingAndDependOnSeedAndLabelAlone) {
  SeedGenerator seeds(7);
  const RandomKey first = seeds.fork(3).next();
  EXPECT_EQ(seeds.next(), (RandomKey{7, 0}));
  EXPECT_EQ(seeds.fork(3).next(), first);
  std::set<std::uint64_t> children{7};
  for (const RandomKey key :
       {first, seeds.fork(0).next(), seeds.fork("3").next(), seeds.fork("").next(), SeedGenerator(8).fork(3).next()}) {
    EXPECT_TRUE(children.insert(key.seed).second);
  }
}

TEST(Seeds, ForksFollowTheDocumentedHash) {
  const auto seed_of = [](std::uint64_t stream, std::uint64_t block) {
    const auto words = detail::philox(7, stream, block);
    return words[0] + (std::uint64_t{words[1]} << 32);
  };
  constexpr std::uint64_t fnv_of_foobar = 0x85944171F73967E8;
  EXPECT_EQ(SeedGenerator(7).fork(3).state().seed, seed_of(UINT64_MAX, 3));
  EXPECT_EQ(SeedGenerator(7).fork("foobar").state().seed, seed_of(UINT64_MAX - 1, fnv_of_foobar));
}

TEST(Seeds, GeneratorsForkedByRankGiveIndependentMasks) {
  const auto mask_of_rank = [](int rank) {
    return kept_of(DropoutMask(100, 400, {0.1, SeedGenerator(1).fork(rank).next()}));
  };
  const Matrix<bool> first = mask_of_rank(0), second = mask_of_rank(1);
  EXPECT_TRUE(same_bits(first, mask_of_rank(0)));
  int both_dropped = 0;
  for (Index i = 0; i < first.size(); ++i) both_dropped += !first(i) && !second(i) ? 1 : 0;
  EXPECT_NEAR(both_dropped, 400, 80);
}

}  // namespace
}  // namespace trainkern::test
