// Large and deep trees, and insertions that run out of memory.

#include <deque>
#include <memory>
#include <optional>
#include <string>

#include "support/all_or_nothing.hpp"
#include "support/errors.hpp"
#include "trainkern/tracking.hpp"

namespace trainkern::test {
namespace {

struct Link : Module {
  Link() = default;
  explicit Link(int below) {
    if (below > 0) next.emplace(below - 1);
  }
  Tracked<Link> next{*this, "next"};
};

std::size_t module_count(const Module& root) {
  std::size_t count = 0;
  root.for_each_module([&](const Module& /*module*/) { ++count; });
  return count;
}

TEST(Nesting, EndsAt1000WhicheverWayATreeIsBuilt) {
  Link top;
  Link* bottom = &top;
  for (int depth = 1; depth < 1000; ++depth) bottom = &bottom->next.emplace();
  EXPECT_REFUSED("nest more than 1000 deep", bottom->next.emplace());
  EXPECT_EQ(module_count(top), 1000U);

  Link above, other;
  above.next = top.next.share();
  EXPECT_REFUSED("nest more than 1000 deep", other.next.emplace().next = top.next.share());
  EXPECT_REFUSED("nest more than 1000 deep", Link(100'000));
}

struct Fork : Module {
  TrackedVector<Module> children{*this, "children"};
  TrackedMap<int, Module> named{*this, "named"};
  TrackedSet<Module> set{*this, "set"};
};

TEST(Nesting, SharedModulesAreNotWalkedOnceForEachWayToThem) {
  auto top = std::make_shared<Fork>();
  const auto bottom = top;
  for (int level = 0; level < 60; ++level) {
    auto above = std::make_shared<Fork>();
    for (int side = 0; side < 2; ++side) {
      const auto between = std::make_shared<Fork>();
      between->children.push_back(top);
      above->children.push_back(between);
    }
    top = above;
  }
  EXPECT_EQ(module_count(*top), 181U);
  bottom->children.emplace_back();
  EXPECT_EQ(module_count(*top), 182U);
}

TEST(Members, FortyThousandOfOneModuleKeepTheirNamesApart) {
  Module model;
  std::deque<Saved<int>> members;
  for (int i = 0; i < 40'000; ++i) members.emplace_back(model, std::to_string(i));
  EXPECT_REFUSED("has a member \"39999\" already", Saved<int>(model, "39999"));
  members.pop_back();
  EXPECT_NO_THROW(Saved<int>(model, "39999"));
}

/// The module that changes has two parents, which must both see it.
struct Diamond {
  Diamond() {
    for (Fork* parent : {&left, &right}) parent->children.push_back(shared);
    shared->children.emplace_back();
    spare.named.try_emplace(1);
    spare.set.emplace();
  }

  [[nodiscard]] std::string state() const {
    std::string paths;
    for (const Fork* parent : {&left, &right, &spare})
      parent->for_each_module([&](const std::string& path, const Module& /*module*/) { paths += path + " "; });
    return paths + left.summary();
  }

  std::shared_ptr<Fork> shared = std::make_shared<Fork>();
  Fork left, right, spare;
  std::optional<Parameter<float>> late;
};

TEST(FailedAllocation, InAnInsertionOrARemovalLeavesTheTreeAsItWas) {
  const auto child = std::make_shared<Link>(2);
  EXPECT_TRUE(all_or_nothing<Diamond>([&](Diamond& d) { d.shared->children.insert(std::size_t{0}, child); }));
  EXPECT_TRUE(all_or_nothing<Diamond>([](Diamond& d) { d.shared->children.resize(4); }));
  EXPECT_TRUE(all_or_nothing<Diamond>([&](Diamond& d) { d.shared->children.set(0, child); }));
  EXPECT_TRUE(all_or_nothing<Diamond>([](Diamond& d) { d.shared->children.clear(); }));
  EXPECT_TRUE(all_or_nothing<Diamond>([&](Diamond& d) { d.shared->named.set(3, child); }));
  EXPECT_TRUE(all_or_nothing<Diamond>([&](Diamond& d) { d.shared->set.insert(child); }));
  EXPECT_TRUE(all_or_nothing<Diamond>([](Diamond& d) { d.shared->children.swap(d.spare.children); }));
  EXPECT_TRUE(all_or_nothing<Diamond>([](Diamond& d) { d.shared->named.merge(d.spare.named); }));
  EXPECT_TRUE(all_or_nothing<Diamond>([](Diamond& d) { d.shared->set.merge(d.spare.set); }));
  EXPECT_TRUE(all_or_nothing<Diamond>([](Diamond& d) { d.late.emplace(*d.shared, "late", 3); }));
}

TEST(FailedAllocation, InEraseIfRemovesAllOrNone) {
  struct Several : Diamond {
    Several() {
      for (int i = 0; i < 3; ++i) {
        shared->children.push_back(std::make_shared<Link>(i));
        shared->named.set(i, std::make_shared<Link>(i));
      }
    }
  };
  const auto is_short = [](const Module& module) { return module_count(module) < 3; };
  EXPECT_TRUE(all_or_nothing<Several>([&](Several& d) { erase_if(d.shared->children, is_short); }));
  EXPECT_TRUE(all_or_nothing<Several>(
      [&](Several& d) { erase_if(d.shared->named, [&](const auto& entry) { return is_short(entry.second); }); }));
}

}  // namespace
}  // namespace trainkern::test
