#include "trainkern/core/footprint.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "support/matrices.hpp"

namespace trainkern::test {
namespace {

std::multiset<const float*> addresses(const SequenceView<float>& view) {
  std::multiset<const float*> all;
  for (Index i = 0; i < view.steps() * view.batch() * view.features(); ++i) {
    all.insert(&view(i % view.steps(), i / view.steps() % view.batch(), i / view.steps() / view.batch()));
  }
  return all;
}

TEST(Footprint, OverlapIsExactlyAnElementInCommon) {
  std::array<float, 256> memory{};
  Random random(1);
  const auto draw = [&] {
    const Index features = random.between(0, 3);
    return SequenceView<float>{memory.data() + random.between(0, 30),
                               random.between(0, 4),
                               random.between(1, 4),
                               features,
                               random.between(0, 24),
                               features + random.between(0, 20)};
  };
  std::array<int, 2> outcomes{};
  for (int trial = 0; trial < 5000; ++trial) {
    const SequenceView<float> a = draw(), b = draw();
    const auto in_a = addresses(a), in_b = addresses(b);
    const bool common = std::any_of(in_a.begin(), in_a.end(), [&](const float* p) { return in_b.contains(p); });
    ASSERT_EQ(detail::Footprint(a).overlaps(b), common) << trial;
    ASSERT_EQ(detail::Footprint(a).overlaps_itself(), std::adjacent_find(in_a.begin(), in_a.end()) != in_a.end())
        << trial;
    ++outcomes.at(common ? 1 : 0);
  }
  EXPECT_GT(std::min(outcomes[0], outcomes[1]), 500);
}

}  // namespace
}  // namespace trainkern::test
