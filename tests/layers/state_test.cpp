// What a recurrent layer keeps from call to call: the carried state, the packed weights, and the masks' generator.

#include <limits>
#include <thread>
#include <utility>
#include <vector>

#include "harness.hpp"
#include "support/allocations.hpp"
#include "support/scratch_path.hpp"
#include "trainkern/checkpoint.hpp"

namespace trainkern::test {
namespace {

constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN(),
                endless = std::numeric_limits<float>::infinity();
constexpr RecurrentOptions carrying{.stateful = true};

/// Two steps of 3 features, time-major.
Matrix<float> sound_input(Index batch, std::uint64_t seed = 1) { return Random(seed).matrix(2 * batch, 3); }

template <class Layer>
Matrix<float> run_on(Layer& layer, const Matrix<float>& x, bool training = false) {
  using T = typename Layer::Scalar;
  const Matrix<T> in = converted<T>(x);
  Matrix<T> y = nans<T>(x.rows(), layer.outputs());
  const Index batch = x.rows() / 2;
  layer.forward({.x = time_major(in, batch), .y = time_major(y, batch), .training = training});
  if (training) layer.backward({.d_y = time_major(y, batch)});
  return converted<float>(y);
}

/// The manual's way to skip a bad batch. Returns whether this one was trained on.
template <class Layer>
bool train_or_skip(Layer& layer, Adam& adam, const Matrix<float>& x) {
  run_on(layer, x, true);
  bool stepped = true;
  try {
    adam.step();
  } catch (const NonFiniteGradient&) {
    stepped = false;
  }
  clear_grads(layer);
  return stepped;
}

class LayerState : public testing::Test {
 protected:
  template <class Layer, class... Depth>
  void expect_only_the_bad_batch_is_lost(const RecurrentOptions& options, Depth... depth) {
    for (const float bad : {not_a_number, endless, -endless}) {
      Layer layer(depth..., 3, 4, SeedGenerator(1), options), resumed(depth..., 3, 4, SeedGenerator(2), options);
      Adam adam(layer);
      Matrix<float> spoilt = sound_input(2);
      spoilt.row(1).setConstant(bad);
      for (int round = 0; round < 2; ++round) {  // as the first batch, and as a later one
        EXPECT_FALSE(train_or_skip(layer, adam, spoilt));
        save(file, layer);
        load(file, resumed);
        EXPECT_TRUE(run_on(resumed, sound_input(2)).allFinite());
        EXPECT_TRUE(train_or_skip(layer, adam, sound_input(2)));
        run_on(layer, spoilt);
        EXPECT_TRUE(train_or_skip(layer, adam, sound_input(2)));
      }
    }
  }

  const std::filesystem::path file = scratch_path();
  ~LayerState() override { std::filesystem::remove(file); }
};

TEST_F(LayerState, ABatchThatIsNotFiniteIsTheOnlyOneLost) {
  expect_only_the_bad_batch_is_lost<Lstm<float>>(carrying);
  expect_only_the_bad_batch_is_lost<Lstm<float>>({.activation = Activation::relu, .stateful = true});
  expect_only_the_bad_batch_is_lost<Gru<float>>(carrying);
  expect_only_the_bad_batch_is_lost<Lstm<Eigen::bfloat16>>(carrying);
  expect_only_the_bad_batch_is_lost<Stacked<Bidirectional<Lstm<float>>>>(carrying, 2);
}

TEST_F(LayerState, ABadSampleGoesOnFromBeforeTheCallAndTheOthersFromAfterIt) {
  Stacked<Bidirectional<Lstm<float>>> spoilt(2, 3, 4, SeedGenerator(1), carrying),
      whole(2, 3, 4, SeedGenerator(1), carrying), without(2, 3, 4, SeedGenerator(1), carrying);
  for (auto* layer : {&spoilt, &whole, &without}) run_on(*layer, sound_input(2, 1));
  Matrix<float> x = sound_input(2, 2);
  run_on(whole, x);
  x(3, 0) = not_a_number;
  EXPECT_TRUE(run_on(spoilt, x).row(3).hasNaN());

  const Matrix<float> next = sound_input(2, 3), y = run_on(spoilt, next);
  EXPECT_TRUE(same_bits(y.row(2), run_on(whole, next).row(2)));
  EXPECT_TRUE(same_bits(y.row(3), run_on(without, next).row(3)));
}

TEST_F(LayerState, AStateThatOverflowsStartsAgainFromZeros) {
  Gru<float> gru(3, 1, SeedGenerator(1), {.activation = Activation::linear, .stateful = true});
  gru.recurrent_kernel().edit().eigen() << 0, 0, 1e12F;
  const Matrix<float> x = sound_input(1), first = run_on(gru, x);
  EXPECT_TRUE(first.allFinite());
  EXPECT_TRUE(run_on(gru, x).allFinite());
  EXPECT_FALSE(run_on(gru, x).allFinite());
  EXPECT_TRUE(same_bits(run_on(gru, x), first));
}

/// Has the tensors of a stateful Lstm of 3 inputs and 4 units, with any state.
struct StoredLstm : Module {
  explicit StoredLstm(const Lstm<float>& lstm) {
    kernel.edit().eigen() = lstm.kernel().value().eigen();
    recurrent_kernel.edit().eigen() = lstm.recurrent_kernel().value().eigen();
    bias.edit().eigen() = lstm.bias().value().eigen();
  }
  Parameter<float> kernel{*this, "kernel", 3, 16}, recurrent_kernel{*this, "recurrent_kernel", 4, 16};
  Parameter<float> bias{*this, "bias", 16};
  Saved<SeedGenerator> seeds{*this, "seeds", 1U};
  Saved<Matrix<float>> h{*this, "h", Random(1).matrix(2, 4)}, c{*this, "c", Random(2).matrix(2, 4)};
};

TEST_F(LayerState, ASampleWhoseStoredStateIsNotFiniteStartsFromZeros) {
  Lstm<float> loaded(3, 4, SeedGenerator(1), carrying), expected(3, 4, SeedGenerator(1), carrying);
  StoredLstm stored(loaded);
  (*stored.c)(1, 2) = not_a_number;
  save(file, stored);
  load(file, loaded);
  stored.h->row(1).setZero();
  stored.c->row(1).setZero();
  save(file, stored);
  load(file, expected);
  EXPECT_TRUE(same_bits(run_on(loaded, sound_input(2)), run_on(expected, sound_input(2))));

  stored.c = Matrix<float>::Zero(3, 4);
  save(file, stored);
  EXPECT_REFUSED("c is 3 x 4 in the file, but must be 2 x 4", load(file, loaded));
}

TEST_F(LayerState, WeightsAloneServeAnyBatchWithOrWithoutState) {
  using Model = Stacked<Bidirectional<Gru<float>>>;
  Model trained(2, 3, 4, SeedGenerator(1), carrying), plain(2, 3, 4, SeedGenerator(1));
  run_on(trained, sound_input(5));
  for (const bool on_save : {true, false}) {
    save(file, trained, {}, {.weights_only = on_save});
    for (const auto& [stateful, batch] : {std::pair{true, 1}, {true, 5}, {false, 1}}) {
      Model served(2, 3, 4, SeedGenerator(2), {.stateful = stateful});
      run_on(served, sound_input(3));
      load(file, served, {}, {.weights_only = !on_save});
      EXPECT_TRUE(same_bits(run_on(served, sound_input(batch)), run_on(plain, sound_input(batch))));
    }
  }
}

// Before 2.0 a file of weights alone held the state too.
TEST_F(LayerState, AStoredStateGivesWayToAnotherBatchOrALayerWithoutState) {
  Lstm<float> plain(3, 4, SeedGenerator(1));
  save(file, StoredLstm(plain));
  for (const bool stateful : {false, true}) {
    Lstm<float> served(3, 4, SeedGenerator(2), {.stateful = stateful});
    load(file, served);
    EXPECT_TRUE(same_bits(run_on(served, sound_input(1)), run_on(plain, sound_input(1))));
    if (stateful) {
      EXPECT_REFUSED("call reset_state()", run_on(served, sound_input(2)));
    }
  }
}

Matrix<float> last_h(const LstmCell<float>& cell) {
  const Matrix<float> x = sound_input(1);
  Matrix<float> h = nans(1, 4);
  cell.forward({.x = time_major(x, 1), .h = h});
  return h;
}

TEST_F(LayerState, ALentCellRefusesOldWeightsUntilItHasTheNewOnes) {
  Lstm<float> lstm(3, 4, SeedGenerator(1)), other(3, 4, SeedGenerator(2));
  Adam adam(lstm);
  save(file, other);
  const LstmCell<float>& lent = lstm.cell();
  const auto expect_noticed = [&](const auto& change) {
    const LstmCell<float> copy = lstm.cell();
    const Matrix<float> before = last_h(lent);
    change();
    EXPECT_REFUSED("call the layer's cell() again", last_h(lent));
    EXPECT_REFUSED("call the layer's cell() again", LstmCell<float>(lent));
    EXPECT_TRUE(same_bits(last_h(copy), before));
    const Matrix<float> y = run_on(lstm, sound_input(1));
    EXPECT_TRUE(same_bits(last_h(lent), y.bottomRows(1)));
    EXPECT_FALSE(same_bits(last_h(lent), before));
  };
  expect_noticed([&] { train_or_skip(lstm, adam, sound_input(2)); });
  expect_noticed([&] { load(file, lstm); });
  expect_noticed([&] { lstm.bias().edit().eigen().array() += 1; });
  expect_noticed([&] { lstm.bias().tie(other.bias()); });
  const auto kernel = lstm.kernel().edit();
  expect_noticed([&] { kernel(0, 0) += 1; });
}

TEST_F(LayerState, ALentCellServesManyThreadsAndAllocatesNothing) {
  Lstm<float> lstm(3, 4, SeedGenerator(1));
  const LstmCell<float>& lent = lstm.cell();
  std::vector<Matrix<float>> results(3);
  std::vector<std::thread> threads;
  threads.reserve(results.size());
  for (Matrix<float>& result : results) threads.emplace_back([&] { result = last_h(lent); });
  for (std::thread& thread : threads) thread.join();
  for (const Matrix<float>& result : results) EXPECT_TRUE(same_bits(result, last_h(lent)));

  const Matrix<float> x = Random(1).matrix(1, 3);
  EXPECT_EQ(0,
            allocations_when_warm([&] { lent.forward({.x = time_major(x, 1), .h0 = results[0], .h = results[0]}); }));
}

constexpr RnnDropout half{.dropout = 0.5};

struct OwnLayer : Module {
  Parameter<float> weight{*this, "weight", 2};
};

Matrix<float> next_mask(RnnMaskCache& masks) {
  const auto scope = masks.sequence();
  Matrix<float> kept = Matrix<float>::Ones(1, 64);
  masks.input_masks(1, 64)[0].apply(kept, kept);
  return kept;
}

TEST_F(LayerState, ASavedMaskCacheGoesOnWithTheNextMasks) {
  struct Layer : OwnLayer {
    Saved<RnnMaskCache> masks{*this, "masks", half, SeedGenerator(1)};
  } first, resumed;
  const Matrix<float> start = next_mask(*first.masks);
  save(file, first);
  load(file, resumed);
  const Matrix<float> next = next_mask(*resumed.masks);
  EXPECT_EQ(next, next_mask(*first.masks));
  EXPECT_NE(next, start);

  save(file, OwnLayer());  // as the layer's files were while its cache was a plain member
  load(file, resumed);
}

TEST_F(LayerState, AMaskCacheOrAGeneratorThatNoSaveWouldHoldIsRefused) {
  struct WithCache : OwnLayer {
    RnnMaskCache masks{half, SeedGenerator(1)};
  } with_cache;
  next_mask(with_cache.masks);
  EXPECT_REFUSED("Saved<RnnMaskCache>", save(file, with_cache));
  EXPECT_REFUSED("Saved<RnnMaskCache>", Adam(with_cache).step());

  struct WithGenerator : OwnLayer {
    SeedGenerator seeds{1};
  };
  struct Model : Module {
    Tracked<WithGenerator> part{*this, "part"};
  } model;
  model.part.emplace();
  model.part->seeds.fork("more").next();
  save(file, model);
  model.part->seeds.next();
  EXPECT_REFUSED("the module \"part\" has an RnnMaskCache or a SeedGenerator", save(file, model));
}

TEST_F(LayerState, AMaskCacheThatSaveStateWritesMayBeAPlainMember) {
  struct Layer : OwnLayer {
    RnnMaskCache masks{half, SeedGenerator(1)};
    void save_state(StateWriter& writer) const override { writer.write_generator("seeds", masks.seeds()); }
    void load_state(StateReader& reader) override { reader.read_generator("seeds", masks.seeds()); }
  } first, resumed;
  next_mask(first.masks);
  save(file, first);
  load(file, resumed);
  EXPECT_EQ(next_mask(resumed.masks), next_mask(first.masks));
}

}  // namespace
}  // namespace trainkern::test
