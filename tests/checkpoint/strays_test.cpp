// Sub-modules that no holder tracks are refused, and models that merely live near each other are not.

#include <array>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <ranges>
#include <string>
#include <thread>
#include <unordered_map>
#include <vector>

#include "scratch.hpp"
#include "support/allocations.hpp"
#include "trainkern/checkpoint.hpp"
#include "trainkern/trainkern.hpp"

namespace trainkern::test {
namespace {

using Layer = Linear<float>;

std::unique_ptr<Layer> new_layer() { return std::make_unique<Layer>(2, 2, SeedGenerator(1)); }

void run_backward(Layer& layer) {
  const Matrix<float> ones = Matrix<float>::Ones(1, 2);
  layer.backward(ones, ones, {});
}

struct Sound : Module {
  Tracked<Layer> first{*this, "first", 2, 2, SeedGenerator(0)};
};

// Each has a stray. `certain` says that it shows before it has a gradient, even in the model's top module.
struct Plain : Sound {
  static constexpr bool certain = true;
  Layer& stray() { return layer; }
  Layer layer{2, 2, SeedGenerator(1)};
};
struct PlainFirst : Module {
  static constexpr bool certain = true;
  Layer& stray() { return layer; }
  Layer layer{2, 2, SeedGenerator(1)};
  Parameter<float> scale{*this, "scale", 2};
};
struct InArray : Sound {
  static constexpr bool certain = true;
  Layer& stray() { return layers[1]; }
  std::array<Layer, 2> layers{Layer(2, 2, SeedGenerator(1)), Layer(2, 2, SeedGenerator(2))};
};
struct InOptional : Sound {
  static constexpr bool certain = true;
  InOptional() { layer.emplace(2, 2, SeedGenerator(1)); }
  Layer& stray() { return layer.value(); }  // NOLINT(bugprone-unchecked-optional-access)
  std::optional<Layer> layer;
};
template <class Pointer>
struct Behind : Sound {
  static constexpr bool certain = true;
  Layer& stray() { return static_cast<Layer&>(*layer); }
  Pointer layer = new_layer();
};
struct InDeque : Sound {
  static constexpr bool certain = true;
  InDeque() { layers.emplace_back(2, 2, SeedGenerator(1)); }
  Layer& stray() { return layers.front(); }
  std::deque<Layer> layers;
};
template <class Sequence>
struct InSequence : Sound {
  static constexpr bool certain = std::ranges::contiguous_range<Sequence>;
  InSequence() {
    for (int i = 0; i < 3; ++i) layers.push_back(new_layer());
  }
  Layer& stray() { return *layers.back(); }
  Sequence layers;
};
template <class Map>
struct InMap : Sound {
  static constexpr bool certain = false;
  InMap() { layers["head"] = new_layer(); }
  Layer& stray() { return *layers["head"]; }
  Map layers;
};
struct InHolderWithoutOwner : Sound {
  static constexpr bool certain = false;
  InHolderWithoutOwner() { layers.emplace_back(2, 2, SeedGenerator(1)); }
  Layer& stray() { return layers[0]; }
  TrackedVector<Layer> layers;
};
struct InALayersSubclass : Layer {
  static constexpr bool certain = true;
  InALayersSubclass() : Layer(2, 2, SeedGenerator(0)) {}
  Layer& stray() { return *layer; }
  std::unique_ptr<Layer> layer = new_layer();
};

constexpr const char* remedy = "hold it in a Tracked<trainkern::Linear<float>";

template <class Model>
struct Stray : WithScratch {};
using WithStrays =
    testing::Types<Plain, PlainFirst, InArray, InOptional, Behind<std::unique_ptr<Layer>>,
                   Behind<std::shared_ptr<Layer>>, Behind<std::unique_ptr<Module>>, InDeque,
                   InSequence<std::vector<std::unique_ptr<Layer>>>, InSequence<std::vector<std::shared_ptr<Layer>>>,
                   InSequence<std::list<std::unique_ptr<Layer>>>, InMap<std::map<std::string, std::unique_ptr<Layer>>>,
                   InMap<std::unordered_map<std::string, std::shared_ptr<Layer>>>, InHolderWithoutOwner,
                   InALayersSubclass>;
TYPED_TEST_SUITE(Stray, WithStrays, );

TYPED_TEST(Stray, IsRefusedByEveryStepAndSave) {
  TypeParam model;
  if (!TypeParam::certain) run_backward(model.stray());
  Adam adam(model);
  EXPECT_REFUSED(remedy, adam.step());
  EXPECT_REFUSED("the model has a trainkern::Linear<float>", adam.step());
  EXPECT_REFUSED(remedy, save(this->file, model));
  EXPECT_REFUSED(remedy, save_torch(this->file, model));
  EXPECT_EQ(files_in(this->folder), 0);
}

TYPED_TEST(Stray, IsRefusedInsideATrackedModule) {
  Sound model;
  struct Block : TypeParam {};
  TrackedVector<Block> blocks(model, "blocks");
  blocks.emplace_back();
  Module& as_base = model;
  EXPECT_REFUSED("the module \"blocks.0\" has a trainkern::Linear<float>", Sgd(as_base).step());
  EXPECT_REFUSED(remedy, save(this->file, as_base));
}

struct Strays : WithScratch {
  void expect_sound(detail::AsModel<Module> model) const {
    EXPECT_NO_THROW(Adam(model).step());
    EXPECT_NO_THROW(save(file, static_cast<Module&>(model)));
  }
};

TEST_F(Strays, AreFoundThroughAReferenceToTheBase) {
  PlainFirst with_parameter;
  EXPECT_REFUSED(remedy, save(file, static_cast<Module&>(with_parameter)));
  struct OnlyPlain : Module {
    Layer layer{2, 2, SeedGenerator(1)};
  } without;
  EXPECT_REFUSED(remedy, save(file, static_cast<Module&>(without)));
}

TEST_F(Strays, OneThatWasHandedInIsRefusedOnceItHasAGradient) {
  struct Model : Sound {
    explicit Model(std::unique_ptr<Layer> given) : layer(std::move(given)) {}
    std::unique_ptr<Layer> layer;
  } model(new_layer());
  run_backward(*model.layer);
  EXPECT_REFUSED(remedy, Adam(model).step());
}

TEST_F(Strays, OneInABlockThatComesLaterIsRefusedByTheNextStep) {
  Sound model;
  TrackedVector<Module> blocks(model, "blocks");
  Adam adam(model);
  adam.step();
  blocks.push_back(std::make_shared<PlainFirst>());
  EXPECT_REFUSED(remedy, adam.step());
}

TEST_F(Strays, SavedStateCountsAndAModuleWithoutAnyDoesNot) {
  struct Stateless : Module {};
  struct Harmless : Sound {
    Stateless plain;
    std::unique_ptr<Stateless> pointer = std::make_unique<Stateless>();
  } harmless;
  expect_sound(harmless);

  struct Drops : Sound {
    ResidualDropout<float> dropout{0.5, SeedGenerator(1)};
  } drops;
  EXPECT_REFUSED("Tracked<trainkern::ResidualDropout<float>", save(file, drops));
  struct Hashes : Sound {
    HashEmbeddingLayer<float> users{4};
  } hashes;
  EXPECT_REFUSED("Tracked<trainkern::HashEmbeddingLayer<float", save(file, hashes));
}

TEST_F(Strays, OtherStateOnTheCensusIsRefusedAsAPlainMember) {
  const detail::CensusEntry outside("a cache");
  struct Model : Sound {
    detail::CensusEntry cache{"a cache: save it"};
  } model;
  EXPECT_REFUSED("save: the model has a cache: save it", save(file, model));
  model.cache.leave();
  expect_sound(model);
}

struct WithBuffers : Sound {
  Matrix<float> hidden = Matrix<float>::Zero(8, 2);
  std::vector<Index> ids = std::vector<Index>(100);
};

TEST_F(Strays, ModelsSideBySideAreNone) {
  struct Pair {
    WithBuffers left;
    Layer right{2, 2, SeedGenerator(1)};
  } pair;
  WithBuffers on_stack, twin;
  Layer neighbour(2, 2, SeedGenerator(1));
  const auto on_heap = std::make_unique<WithBuffers>();
  const auto heap_neighbour = new_layer();
  for (Layer* layer : {&pair.right, &*twin.first, &neighbour, heap_neighbour.get()}) run_backward(*layer);
  expect_sound(pair.left);
  expect_sound(on_stack);
  expect_sound(*on_heap);
}

TEST_F(Strays, AVectorOfAPointersSizeDoesNotMakeANeighbourOne) {
  struct Model : Sound {
    std::vector<std::uintptr_t> sizes{2};
  } model;
  const auto trained = new_layer();
  const Adam other(*trained);
  run_backward(*trained);
  expect_sound(model);
  const auto for_the_next_phase = new_layer();
  expect_sound(model);
}

/// A parameter's pointers lie side by side, and may be as close as those of a vector.
TEST_F(Strays, AParameterIsNoContainerOfLaterModels) {
  struct Block : Module {
    Parameter<float> weights{*this, "weights", 2};
  };
  Module model;
  TrackedVector<Block> blocks(model, "blocks");
  blocks.resize(200);
  std::vector<std::unique_ptr<Layer>> others;
  for (int i = 0; i < 100; ++i) run_backward(*others.emplace_back(new_layer()));
  EXPECT_NO_THROW(Adam(model).step());
}

TEST_F(Strays, AStudentMayPointToItsTeacher) {
  struct Student : Sound {
    const Layer* teacher = nullptr;
  };
  const auto earlier = new_layer();
  Student student;
  student.teacher = earlier.get();
  expect_sound(student);

  const auto frozen = new_layer(), declared = new_layer();
  frozen->set_trainable(false);
  declared->set_standalone();
  run_backward(*declared);
  for (const Layer* teacher : {frozen.get(), declared.get()}) {
    student.teacher = teacher;
    expect_sound(student);
  }
}

TEST_F(Strays, AStandaloneMemberIsLeftOut) {
  Plain model;
  model.layer.set_standalone();
  expect_sound(model);
  EXPECT_EQ(read_tensors(file).size(), 2U);
}

TEST_F(Strays, TheGeneratorOfAPlainLayerGoesWithThatLayer) {
  struct Model : Sound {
    ResidualDropout<float> dropout{0.5, SeedGenerator(1)};
  } model;
  Matrix<float> x = Matrix<float>::Ones(1, 2);
  model.dropout.forward({.x = x, .out = x});
  EXPECT_REFUSED("Tracked<trainkern::ResidualDropout<float>", save(file, model));
  model.dropout.set_standalone();
  expect_sound(model);
}

struct Seeded : Module {
  Seeded() { glorot_uniform(w, seeds.next()); }
  SeedGenerator seeds{1};
  Parameter<float> w{*this, "w", 2, 2};
};

TEST_F(Strays, APlainGeneratorMayInitialise) {
  Seeded model;
  save(file, model);
  Seeded started_warm;
  load(file, started_warm);
  glorot_uniform(started_warm.w, started_warm.seeds.next());
  expect_sound(started_warm);

  TrackedVector<Seeded> blocks(model, "blocks");
  Adam adam(model);
  for (int step = 0; step < 3; ++step) {
    blocks.emplace_back();
    EXPECT_NO_THROW(adam.step());
    EXPECT_NO_THROW(save(file, model, &adam));
  }
}

TEST_F(Strays, APlainGeneratorThatDrawsInTrainingIsRefused) {
  constexpr const char* hold_it = "Saved<SeedGenerator>";
  Seeded model;
  Tracked<Seeded> part(model, "part", std::in_place);
  Adam adam(model);
  part->seeds.next();
  EXPECT_REFUSED(hold_it, adam.step());
  EXPECT_REFUSED(hold_it, save(file, model));

  part.emplace();
  adam.step();
  part->seeds.next();
  EXPECT_REFUSED(hold_it, save(file, model));

  Seeded without_optimizer;
  clear_grads(without_optimizer);
  without_optimizer.seeds.next();
  EXPECT_REFUSED(hold_it, save(file, without_optimizer));
}

TEST_F(Strays, APartMayPointToItsModelAndItsSiblings) {
  struct Part : Sound {
    const Module *whole = nullptr, *sibling = nullptr;
  };
  struct Whole : Sound {
    Tracked<Part> part{*this, "part", std::in_place};
  } model;
  model.part->whole = &model;
  model.part->sibling = &*model.first;
  run_backward(*model.first);
  expect_sound(*model.part);
  expect_sound(model);
}

TEST_F(Strays, ModelsOnOtherThreadsAreNone) {
  std::vector<std::thread> threads;
  threads.reserve(4);
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([built_here = std::make_shared<WithBuffers>()] {
      for (int round = 0; round < 20; ++round) {
        Sound model;
        const Tracked<WithBuffers> part(model, "part", std::in_place);
        const auto neighbour = new_layer();
        run_backward(*neighbour);
        EXPECT_NO_THROW(Adam(model).step());
        EXPECT_NO_THROW(Adam(*built_here).step());
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
}

TEST_F(Strays, LaterStepsDoNotSearch) {
  Sound model;
  const auto neighbour = new_layer();
  Adam adam(model);
  EXPECT_EQ(allocations_when_warm([&] { adam.step(); }), 0);
}

}  // namespace
}  // namespace trainkern::test
