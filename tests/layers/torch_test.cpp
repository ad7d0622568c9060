#include <filesystem>
#include <string>
#include <vector>

#include "harness.hpp"
#include "support/reference_case.hpp"
#include "support/scratch_path.hpp"
#include "trainkern/checkpoint.hpp"

namespace trainkern::test {
namespace {

class LayerFile : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove(path); }

  std::filesystem::path path = scratch_path();
};

/// PyTorch's states are (layers * directions) x batch x units; ours have them side by side.
template <class T>
Matrix<T> side_by_side(const Matrix<T>& states, Index batch) {
  Matrix<T> result(batch, states.size() / batch);
  for (Index i = 0; i < states.rows() / batch; ++i)
    result.middleCols(i * states.cols(), states.cols()) = states.middleRows(i * batch, batch);
  return result;
}

template <class Layer, class... More>
void expect_torch_results(const ReferenceCase& reference, double tolerance, const RecurrentOptions& options = {},
                          More... more) {
  using T = typename Layer::Scalar;
  const std::vector<Index>& shape = reference.shape("x");
  const Index batch = shape[1];
  Stacked<Bidirectional<Layer>> model(reference.integer("num_layers"), shape[2],
                                      reference.shape(reference.has("c0") ? "c0" : "h0")[2], SeedGenerator(1), options,
                                      Merge::concatenate, more...);
  load_torch(reference.path(), model, {.strict = false, .convert = true});  // the file also holds the case

  Random random(1);
  LayerRun run(model, shape[0], batch, random);
  run.x = reference.matrix<T>("x");
  run.h0 = side_by_side(reference.matrix<T>("h0"), batch);
  if (model.c_size() > 0) run.c0 = side_by_side(reference.matrix<T>("c0"), batch);
  const std::vector<int> lengths = reference.vector<int>("lengths");
  RecurrentForward<T> arguments = run.forward();
  arguments.lengths = lengths;
  model.forward(arguments);
  EXPECT_TRUE(close(run.y, reference.matrix("expected.y"), tolerance));
  EXPECT_TRUE(close(run.h, side_by_side(reference.matrix("expected.h"), batch), tolerance));
  EXPECT_TRUE(same_bits(run.last, run.h.rightCols(model.outputs())));  // h_n[-2] beside h_n[-1]
  EXPECT_TRUE(model.c_size() == 0 || close(run.c, side_by_side(reference.matrix("expected.c"), batch), tolerance));
}

TEST(Torch, ReferenceCasesGivePyTorchsResults) {
  for (const ReferenceCase& reference : reference_cases("torch_lstm")) {
    expect_torch_results<Lstm<float>>(reference, 2e-5);
    expect_torch_results<Lstm<double>>(reference, 1e-12);
  }
  for (const ReferenceCase& reference : reference_cases("torch_gru")) {
    expect_torch_results<Gru<float>>(reference, 2e-5);
    expect_torch_results<Gru<double>>(reference, 1e-12);
  }
}

TEST(Torch, ASimpleRnnAndAProjectedLstmGivePyTorchsResults) {
  for (const ReferenceCase& reference : reference_cases("torch_tanh_rnn"))
    expect_torch_results<SimpleRnn<float>>(reference, 2e-5);
  for (const ReferenceCase& reference : reference_cases("torch_relu_rnn"))
    expect_torch_results<SimpleRnn<float>>(reference, 2e-5, {.activation = Activation::relu});
  for (const ReferenceCase& reference : reference_cases("torch_projected_lstm"))
    expect_torch_results<ProjectedLstm<float>>(reference, 2e-5, {}, reference.integer("proj_size"));
}

TEST_F(LayerFile, SixDistinctGruBiasesFromPyTorchGiveItsOutput) {
  Module state_dict;
  Parameter<double> w_ih(state_dict, "weight_ih_l0", 3, 1), w_hh(state_dict, "weight_hh_l0", 3, 1);
  Parameter<double> b_ih(state_dict, "bias_ih_l0", 3), b_hh(state_dict, "bias_hh_l0", 3);
  w_ih.edit().eigen() << 0.3, -0.7, 1.1;
  w_hh.edit().eigen() << -0.2, 0.5, 0.9;
  b_ih.edit().eigen() << 0.1, 0.2, 0.3;
  b_hh.edit().eigen() << -0.4, 0.5, -0.6;
  save(path, state_dict);

  Gru<double> gru(1, 1, SeedGenerator(1));
  load_torch(path, gru);
  const Matrix<double> x = Matrix<double>::Constant(1, 1, 2);
  Matrix<double> h = Matrix<double>::Constant(1, 1, -1);
  gru.forward({.x = time_major(x, 1), .h0 = h, .h = h});
  EXPECT_NEAR(h(0), 0.47282932023335245, 1e-14);  // torch.nn.GRU(1, 1, dtype=torch.float64)
}

TEST_F(LayerFile, TorchExportLoadsBackToTheSameBits) {
  const auto round_trip = [this](auto& from, auto& to, const std::string& prefix) {
    Random random(2);
    randomize<float>(from, random);
    save_torch(path, from, prefix);
    load_torch(path, to, {.prefix = prefix});
    const auto saved = from.template named_parameters<float>(), loaded = to.template named_parameters<float>();
    for (std::size_t i = 0; i < saved.size(); ++i)
      EXPECT_TRUE(same_bits(loaded[i].second.value(), saved[i].second.value())) << saved[i].first;
  };
  Stacked<Bidirectional<Gru<float>>> stack(2, 3, 5, SeedGenerator(1)), other_stack(2, 3, 5, SeedGenerator(2));
  round_trip(stack, other_stack, "encoder.rnn");
  Lstm<float> lstm(3, 5, SeedGenerator(1)), other_lstm(3, 5, SeedGenerator(2));
  round_trip(lstm, other_lstm, "");
  Lstm<float> bare(3, 5, SeedGenerator(1), {.use_bias = false}),
      other_bare(3, 5, SeedGenerator(2), {.use_bias = false});
  round_trip(bare, other_bare, "");
  for (const CellDefinition& definition :
       {CellDefinition(cells::simple_rnn), cells::projected_lstm(2), cells::slstm()}) {
    Stacked<Recurrent<float>> traced(2, definition, 3, 5, SeedGenerator(1)),
        other_traced(2, definition, 3, 5, SeedGenerator(2));
    round_trip(traced, other_traced, "");
  }
}

TEST_F(LayerFile, TorchWeightsThatDoNotFitChangeNothing) {
  save_torch(path, Stacked<Gru<float>>(2, 3, 5, SeedGenerator(1)));
  Stacked<Gru<float>> deeper(3, 3, 5, SeedGenerator(2));
  const Matrix<float> before = deeper.layers[0].kernel().value().eigen();
  EXPECT_REFUSED("bias_hh_l2 is missing", load_torch(path, deeper));
  EXPECT_REFUSED("weight_ih_l1 is unexpected", load_torch(path, deeper.layers[0]));
  EXPECT_TRUE(same_bits(deeper.layers[0].kernel().value(), before));
  Lstm<float> lstm(3, 5, SeedGenerator(1));
  EXPECT_REFUSED("weight_ih_l0 is 15 x 3 in the file, but must be 20 x 3", load_torch(path, lstm));
}

TEST_F(LayerFile, ModelsThatPyTorchLacksAreRefused) {
  const auto gru = [](const RecurrentOptions& options) { return Gru<float>(3, 5, SeedGenerator(1), options); };
  EXPECT_REFUSED("reset_after is false", save_torch(path, gru({.reset_after = false})));
  EXPECT_REFUSED("only the activations", save_torch(path, gru({.activation = Activation::relu})));
  EXPECT_REFUSED("reverse is set", save_torch(path, gru({.reverse = true})));
  EXPECT_REFUSED("only concatenate",
                 save_torch(path, Bidirectional<Gru<float>>(3, 5, SeedGenerator(1), {}, Merge::sum)));
  Stacked<Gru<float>> uneven(1, 3, 5, SeedGenerator(1));
  uneven.layers.emplace_back(5, 4, SeedGenerator(2));
  EXPECT_REFUSED("layer 1 must have the units of layer 0", save_torch(path, uneven.layers));
  EXPECT_FALSE(std::filesystem::exists(path));
}

TEST_F(LayerFile, ACheckpointCarriesOnTheStateAndTheMasks) {
  const RecurrentOptions options{.dropout = 0.3, .recurrent_dropout = 0.3, .stateful = true};
  Lstm<float> first(3, 5, SeedGenerator(1), options), resumed(3, 5, SeedGenerator(2), options);
  Random random(3);
  const Matrix<float> x = random.matrix(4 * 2, 3);
  Matrix<float> y = nans(8, 5), resumed_y = y;
  for (int call = 0; call < 2; ++call) {  // without a carried state, and then with one
    resumed.reset_state();
    resumed.forward({.x = time_major(x, 4)});
    save(path, first);
    load(path, resumed);
    first.forward({.x = time_major(x, 2), .y = time_major(y, 2)});
    resumed.forward({.x = time_major(x, 2), .y = time_major(resumed_y, 2)});
    EXPECT_TRUE(same_bits(resumed_y, y));
  }
}

}  // namespace
}  // namespace trainkern::test
