#include <optional>
#include <thread>

#include "support/allocations.hpp"
#include "tracking/items.hpp"

namespace trainkern::test {
namespace {

struct Block : Module {
  Parameter<float> scale{*this, "scale", 4};
  Tracked<Dense> dense{*this, "dense"};
  TrackedVector<Block> children{*this, "children"};
};

static_assert(!std::is_copy_constructible_v<Block> && !std::is_move_constructible_v<Block>);

TEST(Module, ListsParametersDepthFirstInDeclarationOrder) {
  Block model;
  model.children.emplace_back().children.emplace_back();
  model.children.emplace_back().dense.emplace();
  model.dense.emplace();
  EXPECT_EQ(paths_of(model),
            "scale dense.kernel children.0.scale children.0.children.0.scale children.1.scale "
            "children.1.dense.kernel ");
  for (auto& [path, parameter] : model.named_parameters<float>()) parameter.edit()(0, 0) = 7;
  EXPECT_EQ(model.children[1].dense->kernel.value()(0, 0), 7);
}

TEST(Module, AssigningAnAttributeListsTheNewObjectAndNotTheOld) {
  Block model;
  model.dense.emplace();
  const std::weak_ptr<Dense> old = model.dense.share();
  ASSERT_EQ(model.named_parameters<float>().size(), 2U);
  const auto fresh = std::make_shared<Dense>();
  model.dense = fresh;
  const auto listed = model.named_parameters<float>();
  ASSERT_EQ(listed.size(), 2U);
  EXPECT_EQ(&listed[1].second, &fresh->kernel);
  EXPECT_TRUE(old.expired());
  model.dense = nullptr;
  EXPECT_EQ(paths_of(model), "scale ");
  EXPECT_REFUSED("the member \"dense\" is empty", *model.dense);
}

TEST(Module, ASharedModuleIsListedOnceUnderItsFirstPath) {
  Block model;
  model.children.resize(2);
  model.children[1].dense.emplace();
  model.children[0].dense = model.children[1].dense;
  EXPECT_EQ(paths_of(model), "scale children.0.scale children.0.dense.kernel children.1.scale ");
  model.children[0].dense.reset();
  EXPECT_EQ(paths_of(model), "scale children.0.scale children.1.scale children.1.dense.kernel ");
  model.children.reverse();
  std::string modules;
  model.for_each_module([&](const std::string& path, Module&) { modules.append(path).append(","); });
  EXPECT_EQ(modules, ",children.0,children.0.dense,children.1,");
}

TEST(Module, SharingAtEveryLevelCostsNoMoreThanTheModulesDo) {
  Block top;
  Block *left = &top, *right = &top;
  for (int level = 0; level < 64; ++level) {
    const auto x = std::make_shared<Block>(), y = std::make_shared<Block>();
    left->children = {x, y};
    right->children = {x, y};
    left = x.get();
    right = y.get();
  }
  EXPECT_EQ(top.named_parameters<float>().size(), 129U);
}

TEST(Module, NestedContainersGivePaths) {
  Module model;
  TrackedMap<std::string, TrackedVector<Dense>> towers(model, "towers");
  TrackedVector<std::pair<int, std::shared_ptr<Module>>> pairs(model, "pairs");
  TrackedSet<Dense> extras(model, "extras");
  towers["user"].emplace_back();
  towers["item"].emplace_back();
  pairs.emplace_back(5, std::make_shared<Dense>());
  extras.emplace();
  const std::string paths = "towers.item.0.kernel towers.user.0.kernel pairs.0.1.kernel extras.0.kernel ";
  EXPECT_EQ(paths_of(model), paths);
  EXPECT_REFUSED("\"a.b\" has a dot", towers["a.b"]);
  EXPECT_REFUSED("must not be empty", towers = {{"", {}}});
  EXPECT_EQ(paths_of(model), paths);
}

TEST(Module, RefusesACycle) {
  const auto root = std::make_shared<Block>();
  Block& grandchild = root->children.emplace_back().children.emplace_back();
  EXPECT_REFUSED("cycle", root->children.push_back(root));
  EXPECT_REFUSED("cycle", grandchild.children.push_back(root));
  EXPECT_REFUSED("cycle", swap(root->children, grandchild.children));
  EXPECT_EQ(paths_of(*root), "scale children.0.scale children.0.children.0.scale ");

  const auto child = root->children.share(0);
  root->children.clear();
  child->children = {root};
  EXPECT_EQ(paths_of(*child), "scale children.0.scale ");
}

TEST(Module, CanTakeOverTheChildrenOfTheChildThatItDrops) {
  Block model;
  model.children.emplace_back().children.resize(2);
  model.children = model.children[0].children;
  EXPECT_EQ(paths_of(model), "scale children.0.scale children.1.scale ");
}

TEST(Module, RefusesRepeatedEmptyAndDottedNames) {
  Block model;
  EXPECT_REFUSED("has a member \"dense\" already", Parameter<float>(model, "dense", 1));
  EXPECT_REFUSED("has a dot", Tracked<Dense>(model, "a.b"));
  EXPECT_REFUSED("empty", Saved<int>(model, ""));
  EXPECT_EQ(paths_of(model), "scale ");
}

TEST(Module, AMemberIsListedForAsLongAsItLives) {
  auto model = std::make_unique<Block>();
  Block& child = model->children.emplace_back();
  EXPECT_EQ(paths_of(*model), "scale children.0.scale ");
  std::optional<Parameter<float>> bias(std::in_place, child, "bias", 3);
  EXPECT_EQ(paths_of(*model), "scale children.0.scale children.0.bias ");
  bias.reset();
  EXPECT_EQ(paths_of(*model), "scale children.0.scale ");

  Tracked<Dense> survivor(child, "survivor", 1, 1);
  model.reset();
  EXPECT_FALSE(survivor->locked());
  survivor.emplace(4, 4);
}

TEST(Module, ALockReachesTheWholeTreeAndAllowsReplacing) {
  Block model;
  model.children.emplace_back().dense.emplace();
  const auto child = model.children.share(0);
  model.lock("training has begun");
  EXPECT_REFUSED("training has begun", child->children.emplace_back());
  EXPECT_REFUSED("training has begun", Parameter<float>(*child->dense, "bias", 1));
  EXPECT_REFUSED("training has begun", model.dense.emplace());
  child->dense.emplace(5, 5);

  model.children.set(0, std::make_shared<Block>());
  EXPECT_TRUE(model.children[0].locked());
  EXPECT_FALSE(child->locked());
  model.unlock();
  EXPECT_FALSE(model.children[0].locked());
}

TEST(Module, FreezingReachesTheWholeTree) {
  Block model;
  Block& child = model.children.emplace_back();
  child.dense.emplace();
  child.set_trainable(false);
  EXPECT_TRUE(model.trainable() && model.scale.trainable());
  EXPECT_FALSE(child.scale.trainable() || child.dense->trainable() || child.dense->kernel.trainable());
  model.set_trainable(true);
  EXPECT_TRUE(child.dense->trainable() && child.dense->kernel.trainable());
}

TEST(Module, UseOfAnEmptyMemberNamesItsTypeAndTheRemedy) {
  const Block model;
  EXPECT_REFUSED("Tracked<trainkern::test::Dense>: the member \"dense\" is empty", model.dense->kernel);
  EXPECT_REFUSED("std::in_place", *model.dense);
  EXPECT_REFUSED("it is empty", *Tracked<Dense>());
}

TEST(Module, WhatIsAddedInEvaluationTakesThatModeAndStaysTrainable) {
  Block model;
  TrackedMap<std::string, TrackedVector<Block>> towers(model, "towers");
  TrackedVector<std::pair<int, std::shared_ptr<Block>>> pairs(model, "pairs");
  TrackedSet<Block> set(model, "set");
  model.set_training(false);
  const auto subtree = [] {
    auto block = std::make_shared<Block>();
    block->children.emplace_back().dense.emplace();
    return block;
  };

  model.dense.emplace();
  model.children.resize(2);
  model.children.set(0, subtree());
  model.children[1].children = {subtree(), subtree()};
  model.children[0].children[0].children.push_back(subtree());
  towers["user"].push_back(subtree());
  towers.set("item", TrackedVector<Block>{subtree()});
  pairs.emplace_back(1, subtree());
  set.insert(subtree());
  Block other;
  TrackedSet<Block> source(other, "source");
  source.insert(subtree());
  set.merge(source);
  other.children.push_back(subtree());
  swap(model.children[0].children[0].children[0].children, other.children);

  int modules = 0;
  model.for_each_module([&](const std::string& path, const Module& module) {
    EXPECT_TRUE(!module.training() && module.trainable()) << path;
    ++modules;
  });
  EXPECT_EQ(modules, 31);
  model.for_each_parameter([](const auto& parameter) { EXPECT_TRUE(parameter.trainable()); });
  model.set_training(true);
  EXPECT_TRUE(towers["item"][0].children[0].dense->training());
}

TEST(Module, APartInEvaluationStaysSoInAModelThatTrains) {
  const auto pretrained = std::make_shared<Block>();
  pretrained->dense.emplace();
  pretrained->set_training(false);
  Block model;
  model.children.push_back(pretrained);
  EXPECT_FALSE(pretrained->training() || pretrained->dense->training());
  EXPECT_TRUE(model.training() && model.children.emplace_back().training());
}

TEST(Module, ARefusedOrRepeatedInsertionChangesNoMode) {
  Block model;
  model.children.resize(2);
  model.set_training(false);
  model.children[0].set_training(true);  // as for Monte Carlo dropout
  model.children.push_back(model.children.share(0));
  model.children.reverse();
  EXPECT_TRUE(model.children[0].training());

  model.lock();
  const auto late = std::make_shared<Block>();
  EXPECT_REFUSED("locked", model.children.push_back(late));
  EXPECT_TRUE(late->training());
}

TEST(Module, IgnoresDoNotTrack) {
  Block model;
  const DoNotTrack scope;
  model.dense.emplace();
  model.lock();
  EXPECT_TRUE(model.dense->locked());
  EXPECT_EQ(paths_of(model), "scale dense.kernel ");
}

TEST(Module, AMixedModelIsNeverListedInPart) {
  Block model;
  const Parameter<Eigen::bfloat16> table(model, "table", 10, 2);
  EXPECT_REFUSED("table is BF16, not F32", model.named_parameters<float>());
  std::size_t bytes = 0;
  model.for_each_parameter([&]<class T>(Parameter<T>& p) { bytes += sizeof(T) * static_cast<std::size_t>(p.size()); });
  EXPECT_EQ(bytes, 4U * 4 + 2 * 20);
}

TEST(Module, WalksAllocateNothingOnceWarm) {
  Block model;
  model.children.emplace_back().children.emplace_back().dense.emplace();
  int visits = 0;
  const auto walk = [&] {
    model.for_each_parameter([&](auto&) { ++visits; });
    std::as_const(model).for_each_module([&](const Module&) { ++visits; });
  };
  EXPECT_EQ(allocations_when_warm(walk), 0);
  EXPECT_EQ(visits, 3 * 8);
}

TEST(Module, AWalkSurvivesTheRemovalOfWhatItWalks) {
  Block model;
  model.children.resize(3);
  Index values = 0;
  model.for_each_parameter([&](auto& parameter) {
    model.children.clear();
    values += parameter.value().size();
  });
  EXPECT_EQ(values, 16);
  EXPECT_EQ(paths_of(model), "scale ");
}

TEST(Module, AConstOneCanBeWalkedFromSeveralThreads) {
  Block model;
  model.children.resize(100);
  std::string there;
  std::thread other([&] { there = paths_of(model); });
  const std::string here = paths_of(model);
  other.join();
  EXPECT_EQ(here, there);
}

TEST(Module, TheSummaryShowsPathsShapesAndCounts) {
  Block model;
  model.dense.emplace(1000, 30).set_trainable(false);
  EXPECT_EQ(model.summary(),
            "path          type  shape       count\n"
            "scale         F32   4               4\n"
            "dense.kernel  F32   1000 x 30  30,000  frozen\n"
            "30,004 values, 4 trainable\n");
}

}  // namespace
}  // namespace trainkern::test
