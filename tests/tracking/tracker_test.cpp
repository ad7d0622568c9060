#include <map>
#include <optional>
#include <thread>
#include <tuple>

#include "items.hpp"

namespace trainkern::test {
namespace {

using TrackerTest = WithItems;

struct Layer : Trackable {};
struct Metric : Layer {};
struct Named {
  virtual ~Named() = default;
};
struct Accuracy : Named, Metric {};

TEST_F(TrackerTest, RemovingOneOfTwoEqualObjectsKeepsTheOther) {
  const auto twin = std::make_shared<Item>(*a);
  tracker.track(a);
  tracker.track(twin);
  EXPECT_TRUE(tracker.untrack(twin));
  ASSERT_EQ(tracker.size("items"), 1U);
  EXPECT_EQ(tracker.store<Item>("items")[0], a);
  EXPECT_FALSE(tracker.contains(twin));
  EXPECT_FALSE(tracker.untrack(twin));
}

TEST_F(TrackerTest, LockedItReplacesInPlaceAndRefusesToGrow) {
  tracker.track(std::pair(a, b));
  tracker.lock("the layer is built");
  tracker.replace(a, c);
  EXPECT_EQ(stored(), "cb");
  EXPECT_REFUSED("the layer is built", tracker.track(d));
  EXPECT_EQ(stored(), "cb");
  EXPECT_EQ(d.use_count(), 1);
  tracker.unlock();
  tracker.track(d);
  EXPECT_EQ(stored(), "cbd");
}

TEST_F(TrackerTest, ARefusedCallTakesNoReferenceToAnyOfItsObjects) {
  tracker.track(a);
  tracker.lock();
  EXPECT_REFUSED("locked", tracker.track(std::pair(a, b)));
  tracker.untrack(a);
  EXPECT_EQ(stored(), "");
}

TEST_F(TrackerTest, AnObjectStaysUntilItsLastHolderLetsGo) {
  TrackedVector<Item> vector(tracker);
  tracker.track(std::tuple(a, a, b));
  vector.push_back(a);
  EXPECT_TRUE(tracker.untrack(a));
  EXPECT_TRUE(tracker.untrack(a));
  EXPECT_FALSE(tracker.untrack(a));
  EXPECT_REFUSED("if a container holds it", tracker.replace(a, c));
  EXPECT_EQ(stored(), "ab");
  vector.clear();
  EXPECT_EQ(stored(), "b");
}

TEST_F(TrackerTest, ReplaceHandsOverEveryReference) {
  tracker.track(std::tuple(a, b, a, c));
  tracker.replace(a, a);
  tracker.replace(a, d);
  tracker.untrack(d);
  EXPECT_EQ(stored(), "dbc");
  tracker.replace(d, c);
  EXPECT_EQ(stored(), "bc");
  EXPECT_REFUSED("null", tracker.replace(b, ItemPointer()));
}

TEST_F(TrackerTest, LooksInsidePairsTuplesOptionalsAndContainers) {
  const std::map<std::string, std::vector<ItemPointer>> map{{"z", {d}}, {"y", {c, nullptr}}};
  const auto nest = std::tuple(std::pair(7, a), std::optional(b), std::optional<ItemPointer>(), map, std::array{e});
  tracker.track(nest);
  EXPECT_EQ(stored(), "abcde");
  tracker.untrack(nest);
  EXPECT_EQ(stored(), "");
}

TEST_F(TrackerTest, DoNotTrackHoldsForItsOwnThreadAndScope) {
  TrackedVector<Item> vector(tracker);
  {
    const DoNotTrack outer;
    { const DoNotTrack inner; }
    tracker.track(a);
    vector.push_back(b);
    std::thread([&] { tracker.track(c); }).join();
  }
  tracker.track(b);
  EXPECT_EQ(stored(), "cb");
  vector.clear();
  EXPECT_EQ(stored(), "cb") << "the vector never had a reference to give up";
}

TEST_F(TrackerTest, RefusesUnknownRepeatedAndLateStores) {
  EXPECT_REFUSED("no store \"other\"", tracker.size("other"));
  EXPECT_REFUSED("no store \"other\"", tracker.add_store<Item>("more", {.excludes = {"other"}}));
  EXPECT_REFUSED("already", tracker.add_store<Item>("items"));
  tracker.track(a);
  EXPECT_REFUSED("before tracking", tracker.add_store<Item>("late"));
  EXPECT_REFUSED("another type", tracker.store<Layer>("items"));
}

TEST(Tracker, TheFirstStoreThatMatchesTheDynamicTypeWins) {
  Tracker tracker;
  tracker.add_store<Metric>("metrics");
  tracker.add_store<Layer>("layers");
  const auto accuracy = std::make_shared<Accuracy>();
  const auto layer = std::make_shared<Layer>();
  const auto stranger = std::make_shared<Item>();
  tracker.track(std::tuple(std::shared_ptr<Layer>(accuracy), layer, accuracy, stranger));
  EXPECT_EQ(tracker.store<Accuracy>("metrics"), std::vector{accuracy});
  EXPECT_EQ(tracker.store<Layer>("layers"), std::vector{layer});
  EXPECT_FALSE(tracker.contains(accuracy, "layers"));
  EXPECT_FALSE(tracker.contains(stranger));
}

TEST(Tracker, AStoreCanExcludeWhatAnotherHolds) {
  Tracker tracker;
  tracker.add_store<Item>("early", [](const Item& item) { return item.letter < 'm'; });
  tracker.add_store<Item>("late", {.excludes = {"early"}});
  tracker.add_store<Item>("chosen");
  const auto a = std::make_shared<Item>('a'), z = std::make_shared<Item>('z');
  tracker.track(std::pair(a, z));
  a->letter = 'x';
  tracker.track(a);
  tracker.track(a, "late");
  tracker.track(a, "chosen");
  EXPECT_EQ(letters_of(tracker.store<Item>("early")), "x");
  EXPECT_EQ(letters_of(tracker.store<Item>("late")), "z");
  EXPECT_EQ(letters_of(tracker.store<Item>("chosen")), "x");
}

TEST(Tracker, TellsAnObjectFromItsFirstMember) {
  struct Box {
    Item first;
  };
  Tracker tracker;
  tracker.add_store<Box>("boxes");
  tracker.add_store<Item>("items");
  const auto box = std::make_shared<Box>();
  tracker.track(std::pair(box, ItemPointer(box, &box->first)));
  EXPECT_EQ(tracker.size("boxes"), 1U);
  EXPECT_EQ(tracker.size("items"), 1U);
}

TEST(Tracker, APredicateThatThrowsChangesNothing) {
  Tracker tracker;
  tracker.add_store<Item>("items", [](const Item& item) { return item.letter == '!' ? throw Error("no") : true; });
  const auto good = std::make_shared<Item>('a'), bad = std::make_shared<Item>('!');
  EXPECT_REFUSED("no", tracker.track(std::pair(good, bad)));
  EXPECT_EQ(tracker.size("items"), 0U);
  EXPECT_EQ(good.use_count() + bad.use_count(), 2);
}

}  // namespace
}  // namespace trainkern::test
