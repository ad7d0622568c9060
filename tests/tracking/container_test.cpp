#include <algorithm>
#include <map>
#include <optional>
#include <ranges>
#include <tuple>

#include "items.hpp"

namespace trainkern::test {
namespace {

using Containers = WithItems;
using ItemVector = TrackedVector<Item>;
using ItemMap = TrackedMap<std::string, Item>;
using ItemSet = TrackedSet<Item>;

static_assert(std::ranges::random_access_range<ItemVector> && std::ranges::random_access_range<const ItemVector>);
static_assert(std::ranges::bidirectional_range<ItemMap> && std::ranges::bidirectional_range<const ItemMap>);
static_assert(std::ranges::bidirectional_range<ItemSet> && std::ranges::sized_range<ItemSet>);

// No reference that a container lends out can replace a pointer.
static_assert(!std::is_assignable_v<TrackedVector<ItemPointer>::reference, ItemPointer>);
static_assert(!std::is_assignable_v<TrackedVector<std::optional<ItemPointer>>::reference, std::nullopt_t>);
static_assert(!std::is_assignable_v<decltype(TrackedMap<int, ItemPointer>().begin()->second), ItemPointer>);
static_assert(!std::is_convertible_v<ItemMap::const_iterator, ItemMap::iterator>);

template <class Structure>
std::string leaves_of(const Structure& structure) {
  return letters_of(flatten(structure));
}

TEST_F(Containers, OverwritingErasingAndClearingLeaveWhatIsReachable) {
  ItemVector vector(tracker);
  vector = {a, b, c, d};
  vector.set(1, e);
  EXPECT_EQ(stored(), "aecd");
  EXPECT_EQ(vector.erase(vector.begin() + 1, vector.begin() + 3)->letter, 'd');
  EXPECT_EQ(stored(), "ad");
  vector = ItemVector{d, b, c};
  EXPECT_EQ(stored(), "bdc");
  vector.clear();
  EXPECT_EQ(stored(), "");
}

TEST_F(Containers, OverwritingAKeyReplacesItsObject) {
  ItemMap map(tracker);
  map.insert({"y", a});
  map.insert({{"x", b}, {"y", e}});
  EXPECT_FALSE(map.insert({"y", d}).second);
  EXPECT_FALSE(map.insert_or_assign("y", c).second);
  EXPECT_EQ(stored(), "cb");
  std::string seen;
  for (auto& [key, item] : map) seen += key + ++item.letter;
  EXPECT_EQ(seen, "xcyd");
  EXPECT_EQ(map.share("y"), c);
  EXPECT_REFUSED("no key z", map["z"]);
  EXPECT_EQ(map.erase("x") + map.erase("x"), 1U);
  EXPECT_EQ(stored(), "d");
}

TEST_F(Containers, ASetKnowsObjectsByAddressAndKeepsTheirOrder) {
  ItemSet set(tracker);
  set.insert({c, a, c});
  EXPECT_FALSE(set.insert(a).second);
  EXPECT_TRUE(set.emplace('a').second);
  EXPECT_EQ(leaves_of(set), "caa");
  EXPECT_EQ(set.erase(a), 1U);
  EXPECT_EQ(set.find(a), set.end());
  EXPECT_EQ(stored(), "ca");
}

TEST_F(Containers, MergingMovesWhatIsAbsent) {
  ItemSet set(tracker), spare{a, b};
  set.insert(b);
  set.merge(spare);
  EXPECT_EQ(leaves_of(std::pair(set, spare)), "bab");
  ItemMap map(tracker), other{{"x", c}, {"y", d}};
  map.set("y", e);
  map.merge(other);
  EXPECT_EQ(leaves_of(std::pair(map, other)), "ced");
  EXPECT_EQ(stored(), "baec");
}

TEST_F(Containers, ASwapThatOneSideRefusesChangesNeither) {
  Tracker other;
  other.add_store<Item>("items");
  ItemVector here(tracker), there(other);
  here = {a, b};
  there = {c};
  other.lock("no room");
  EXPECT_REFUSED("no room", swap(here, there));
  EXPECT_EQ(stored() + leaves_of(here) + leaves_of(there), "ababc");
  other.unlock();
  swap(here, there);
  EXPECT_EQ(stored(), "c");
  EXPECT_EQ(letters_of(other.store<Item>("items")), "ab");
}

TEST_F(Containers, NestedOnesReportToTheOutermostTracker) {
  TrackedMap<int, TrackedVector<ItemSet>> nest(tracker);
  nest[2].push_back({a, b});
  ItemSet& inner = nest[1].emplace_back();
  nest[1].resize(20);
  inner.insert(c);
  EXPECT_EQ(stored(), "abc");
  tracker.lock();
  EXPECT_REFUSED("locked", inner.insert(d));
  nest[2][0] = ItemSet{d, b};
  EXPECT_EQ(stored(), "dbc");
  nest.erase(1);
  EXPECT_EQ(stored(), "db");
}

TEST_F(Containers, TrackingLooksInsideTheirPairsTuplesAndOptionals) {
  TrackedVector<std::tuple<std::string, std::optional<ItemPointer>, std::vector<ItemPointer>>> rows(tracker);
  rows.emplace_back("first", a, std::vector{b, c});
  rows.push_back({"second", std::nullopt, {d}});
  EXPECT_EQ(stored(), "abcd");
  rows.set(0, {"first", e, {}});
  EXPECT_EQ(stored(), "ed");
}

TEST_F(Containers, ACopyIsNotWatchedAndADestroyedOneLetsGo) {
  {
    ItemVector vector(tracker);
    vector = {a, b};
    ItemVector copy = vector;
    copy.set(0, c);
    EXPECT_EQ(stored() + leaves_of(vector) + leaves_of(copy), "ababcb");
  }
  EXPECT_EQ(stored(), "");
  EXPECT_EQ(a.use_count(), 1);
}

TEST_F(Containers, OneMayOutliveItsTracker) {
  auto brief = std::make_unique<Tracker>();
  ItemVector vector(*brief);
  vector.push_back(a);
  brief.reset();
  vector.set(0, b);
  EXPECT_EQ(a.use_count(), 1);
}

TEST_F(Containers, WorkWithRangeAlgorithmsAndReorderWithoutTouchingValues) {
  ItemVector vector(tracker);
  vector = {c, a, b};
  EXPECT_EQ(std::ranges::find(vector, 'b', &Item::letter) - vector.begin(), 2);
  vector.sort([](const Item& x, const Item& y) { return x.letter < y.letter; });
  vector.insert(vector.end(), vector.begin(), vector.begin() + 2);
  vector.reverse();
  EXPECT_EQ(flatten(vector), (std::vector{b, a, c, b, a}));
  EXPECT_EQ(stored(), "cab");
}

TEST_F(Containers, RefuseBadPositionsAndNullPointers) {
  ItemVector vector(tracker);
  EXPECT_REFUSED("empty", vector.pop_back());
  vector.push_back(a);
  EXPECT_REFUSED("the index is 1, but the size is 1", vector[1]);
  EXPECT_REFUSED("the index is 1", vector.erase(vector.end()));
  EXPECT_REFUSED("the size is 1", vector.insert(2, b));
  EXPECT_REFUSED("null", vector.assign({b, nullptr}));
  EXPECT_REFUSED("null", ItemSet{b, nullptr});
  EXPECT_EQ(stored(), "a");
}

TEST_F(Containers, FlattenGoesBySortedKeyAndRebuildKeepsTheStructure) {
  TrackedMap<std::string, TrackedVector<std::pair<int, ItemPointer>>> nest(tracker);
  nest["late"] = {{1, a}, {2, nullptr}};
  nest["early"] = {{3, b}, {4, a}};
  EXPECT_EQ(leaves_of(nest), "baa");
  const auto rebuilt = rebuild(nest, std::vector{c, d, e});
  EXPECT_EQ(stored(), "ab");
  EXPECT_EQ(rebuilt["late"][0], std::pair(1, e));
  nest = rebuilt;
  EXPECT_EQ(leaves_of(nest), "cde");
  EXPECT_FALSE(tracker.contains(a));

  EXPECT_REFUSED("there are 1 leaves, but the structure has 3", rebuild(nest, std::vector{c}));
  EXPECT_REFUSED("leaf 1 is null", rebuild(nest, std::vector<ItemPointer>{c, nullptr, d}));
  EXPECT_REFUSED("twice", rebuild(ItemSet{a, b}, std::vector{c, c}));
  const std::map<int, std::optional<ItemPointer>> plain{{2, a}, {1, b}};
  EXPECT_EQ(leaves_of(TrackedMap<std::string_view, Item>{{"y", a}, {"x", b}}), "ba");
  EXPECT_EQ(rebuild(plain, std::vector{c, d}).at(2), d);
}

}  // namespace
}  // namespace trainkern::test
