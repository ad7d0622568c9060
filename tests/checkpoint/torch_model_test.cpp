// Whole models, cells and embeddings under PyTorch's names.

#include "scratch.hpp"
#include "trainkern/trainkern.hpp"

namespace trainkern::test {
namespace {

using TorchModel = WithScratch;

struct Tagger : Module {
  explicit Tagger(std::uint64_t seed)
      : words(*this, "words", 4, 2, SeedGenerator(seed)),
        rnn(*this, "rnn", 1, 2, 1, SeedGenerator(seed), RecurrentOptions{.use_bias = false}),
        head(*this, "head", static_cast<float>(seed)),
        again(*this, "again", head.share()),
        scale(*this, "scale", static_cast<float>(seed)) {
    output.tie(words->embeddings);
  }

  Tracked<Embedding<float>> words;
  Tracked<Stacked<Bidirectional<Gru<float>>>> rnn;
  Tracked<Affine<>> head, again;
  Parameter<float> output{*this, "output", 4, 2};
  Saved<float> scale;
  Saved<SeedGenerator> seeds{*this, "seeds", 0U};
};

std::string names_and_shapes(const std::filesystem::path& path) {
  std::string text;
  for (const TensorDescription& tensor : read_tensors(path))
    text += tensor.name + ": " + detail::shape_text(tensor.shape) + "\n";
  return text;
}

TEST_F(TorchModel, GoesOutInOneCallWithEachWeightUnderAllItsPathsAndComesBack) {
  save_torch(file, Tagger(1));
  EXPECT_EQ(names_and_shapes(file),
            "again.bias: 3\nagain.kernel: 2 x 3\nhead.bias: 3\nhead.kernel: 2 x 3\noutput: 4 x 2\n"
            "rnn.weight_hh_l0: 3 x 1\nrnn.weight_hh_l0_reverse: 3 x 1\nrnn.weight_ih_l0: 3 x 2\n"
            "rnn.weight_ih_l0_reverse: 3 x 2\nscale: a scalar\nwords.weight: 4 x 2\n");
  Tagger model(2);
  load_torch(file, model);
  const auto without_generators = [](Snapshot tensors) {
    std::erase_if(tensors, [](const auto& entry) { return entry.first.ends_with("seeds"); });
    return tensors;
  };
  EXPECT_EQ(without_generators(snapshot(model)), without_generators(snapshot(Tagger(1))));
}

TEST_F(TorchModel, AnEmbeddingLoadsFromALargerStateDict) {
  write_foreign(file, {RawTensor::of_floats("embeddings.word_embeddings.weight", "2,1", {1, 2}),
                       {"embeddings.position_ids", "I64", "1", "01234567"}});
  Embedding<float> words(2, 1, SeedGenerator(1));
  load_torch(file, words, {.prefix = "embeddings.word_embeddings"});
  EXPECT_EQ(words.embeddings.value().eigen(), Eigen::Vector2f(1, 2));
}

std::vector<RawTensor> lstm_cell(float first_bias) {
  return {RawTensor::of_floats("cell.weight_ih", "4,2", {1, 2, 3, 4, 5, 6, 7, 8}),
          RawTensor::of_floats("cell.weight_hh", "4,1", {1, 2, 3, 4}),
          RawTensor::of_floats("cell.bias_ih", "4", {first_bias, 2, 3, 4}),
          RawTensor::of_floats("cell.bias_hh", "4", {first_bias, 20, 30, 40}),
          {"other", "F4", "2", "x"}};
}

TEST_F(TorchModel, ACellsWeightsLoadUnlessItsBiasesOverflow) {
  Lstm<float> lstm(2, 1, SeedGenerator(1));
  write_foreign(file, lstm_cell(3e38F));
  EXPECT_REFUSED("cell.bias_hh overflows", load_torch(file, lstm, {.prefix = "cell"}));
  write_foreign(file, lstm_cell(1));
  load_torch(file, lstm, {.prefix = "cell"});
  EXPECT_EQ(lstm.kernel().value().row(1).eigen(), Eigen::RowVector4f(2, 4, 6, 8));
  EXPECT_EQ(lstm.bias().value().eigen(), Eigen::RowVector4f(2, 22, 33, 44));
}

TEST_F(TorchModel, WithABaseTheFilesOtherTensorsAndNamesStay) {
  write_foreign(file, lstm_cell(1));
  const std::vector<TensorDescription> before = read_tensors(file);
  const Lstm<float> tuned(2, 1, SeedGenerator(1));
  save_torch(file, tuned, "cell", {.base = file});
  EXPECT_EQ(read_tensors(file), before);
  EXPECT_EQ(read_metadata(file), (Metadata{{"format", "pt"}, {"source", "elsewhere"}}));
  EXPECT_EQ(read_bytes(file).back(), 'x');
  Lstm<float> loaded(2, 1, SeedGenerator(2));
  load_torch(file, loaded, {.prefix = "cell"});
  EXPECT_EQ(loaded.kernel().value().eigen(), tuned.kernel().value().eigen());

  const std::string bytes = read_bytes(file);
  EXPECT_REFUSED("absent: cannot open", save_torch(file, tuned, "cell", {.base = folder / "absent"}));
  EXPECT_EQ(read_bytes(file), bytes);
  const std::filesystem::path index = folder / "index.json";
  write_bytes(index, R"({"weight_map": {"other": "model.safetensors"}})");
  EXPECT_REFUSED("the path is the index of the base", save_torch(index, tuned, "cell", {.base = index}));
  save_torch(folder / "joined", tuned, "cell", {.base = index});
  EXPECT_EQ(read_tensors(folder / "joined").size(), 5U);
}

struct EveryLayer : Module {
  explicit EveryLayer(std::uint64_t seed) : seeds(seed) {}

  SeedGenerator seeds;
  Tracked<Embedding<float>> words{*this, "words", 4, 2, seeds.fork("words")};
  Tracked<EmbeddingBagsLayer<float>> tables{*this, "tables", std::vector<TableShape>{{5, 2}, {3, 1}},
                                            seeds.fork("tables")};
  Tracked<Lstm<float>> lstm{*this, "lstm", 2, 1, seeds.fork("lstm")};
  Tracked<LayerNorm<float>> norm{*this, "norm", 2};
  Tracked<ResidualDropout<float>> dropout{*this, "dropout", 0.5, seeds.fork("dropout")};
  Tracked<Linear<float>> dense{*this, "dense", 2, 3, seeds.fork("dense")};
  Tracked<SoftmaxHead<float>> head{*this, "head", 3, 7, seeds.fork("head")};
};

TEST_F(TorchModel, EveryLayerHasPyTorchsNamesBothWays) {
  const EveryLayer saved(1);
  save_torch(file, saved);
  EXPECT_EQ(names_and_shapes(file),
            "dense.bias: 3\ndense.weight: 3 x 2\nhead.bias: 7\nhead.weight: 7 x 3\nlstm.bias_hh_l0: 4\n"
            "lstm.bias_ih_l0: 4\nlstm.weight_hh_l0: 4 x 1\nlstm.weight_ih_l0: 4 x 2\nnorm.bias: 2\nnorm.weight: 2\n"
            "tables.0.weight: 5 x 2\ntables.1.weight: 3 x 1\nwords.weight: 4 x 2\n");
  EveryLayer loaded(2);
  load_torch(file, loaded);
  const auto weights = saved.named_parameters<float>();
  for (std::size_t i = 0; const auto& [path, parameter] : loaded.named_parameters<float>())
    EXPECT_EQ(parameter.value().eigen(), weights[i++].second.value().eigen()) << path;
}

TEST_F(TorchModel, ASubclassOfALayerKeepsItsOwnWeights) {
  struct Scaled : Linear<float> {
    Scaled() : Linear(2, 3, SeedGenerator(1)) {}
    Parameter<float> scale{*this, "scale", 1};
  };
  save_torch(file, Scaled());
  EXPECT_EQ(names_and_shapes(file), "bias: 3\nscale: 1\nweight: 3 x 2\n");
}

struct OneTable : Module {
  [[nodiscard]] Eigen::Vector2f values() const { return tables->table(0).value().eigen(); }
  Tracked<EmbeddingBagsLayer<float>> tables{*this, "tables", std::vector<TableShape>{{2, 1}}, SeedGenerator(1)};
};

TEST_F(TorchModel, ATunedTableReplacesThatOfTheBase) {
  write_foreign(file, {RawTensor::of_floats("tables.0.weight", "2,1", {1, 2}), RawTensor::of_floats("rest", "1", {3})});
  OneTable model, loaded;
  load_torch(file, model, {.strict = false});
  EXPECT_EQ(model.values(), Eigen::Vector2f(1, 2));
  model.tables->table(0).edit().eigen() *= 2;
  save_torch(file, model, "", {.base = file});
  EXPECT_EQ(names_and_shapes(file), "rest: 1\ntables.0.weight: 2 x 1\n");
  load_torch(file, *loaded.tables, {.prefix = "tables"});
  EXPECT_EQ(loaded.values(), Eigen::Vector2f(2, 4));
}

TEST_F(TorchModel, ATableOfRelease1LoadsAndIsReplaced) {
  const RawTensor tuned = RawTensor::of_floats("tables.0", "2,1", {5, 6});
  const RawTensor untuned = RawTensor::of_floats("tables.0.weight", "2,1", {1, 2});
  for (const auto& tensors : {std::vector{tuned}, std::vector{tuned, untuned}}) {
    write_foreign(file, tensors);
    OneTable model;
    load_torch(file, model);
    EXPECT_EQ(model.values(), Eigen::Vector2f(5, 6));
    save_torch(file, model, "", {.base = file});
    EXPECT_EQ(names_and_shapes(file), "tables.0.weight: 2 x 1\n");
  }
}

TEST_F(TorchModel, NoTensorIsAddedBesideItsEarlierSelf) {
  write_foreign(file, {RawTensor::of_floats("bags.weight", "2,1", {1, 2})});
  const std::string before = read_bytes(file);
  OneTable model;
  load_torch(file, model, {.rename = {{"bags", "tables.0"}}});
  EXPECT_REFUSED("keep its bags.weight and gain tables.0.weight", save_torch(file, model, "", {.base = file}));
  EXPECT_REFUSED("keep its bags.weight and gain bags.0.weight", save_torch(file, model.tables, "bags", {.base = file}));
  EXPECT_EQ(read_bytes(file), before);
  save_torch(file, model.tables, "more", {.base = file});
  EXPECT_EQ(names_and_shapes(file), "bags.weight: 2 x 1\nmore.0.weight: 2 x 1\n");
}

TEST_F(TorchModel, APartWithoutABaseDoesNotReplaceTheWhole) {
  const EveryLayer model(1);
  save_torch(file, model);
  const std::string before = read_bytes(file);
  EXPECT_REFUSED("such as dense.bias, which would be lost", save_torch(file, model.lstm, "lstm"));
  EXPECT_EQ(read_bytes(file), before);
  for (int i = 0; i < 2; ++i) save_torch(folder / "part", model.lstm, "lstm");
}

template <class Call>
void expect_one_line(const Call& call, std::string_view ending) {
  try {
    call();
    ADD_FAILURE() << "nothing was thrown";
  } catch (const Error& error) {
    const std::string_view message = error.what();
    EXPECT_TRUE(message.ends_with(ending) && message.find('\n') == std::string_view::npos) << message;
  }
}

TEST_F(TorchModel, TheWrongFunctionNamesTheRightOneInOneLine) {
  EveryLayer model(1);
  Adam adam(model);
  const Snapshot before = snapshot(model);
  for (const bool strict : {true, false}) {
    save_torch(file, EveryLayer(2));
    expect_one_line([&] { load(file, model, &adam, {.strict = strict}); }, "read it with load_torch");
    for (const char* prefix : {"words", "tables", "lstm", "norm", "dense", "head"}) {
      model.for_each_module([&](const std::string& path, Module& part) {
        if (path != prefix) return;
        expect_one_line([&] { load(file, part, nullptr, {.strict = strict, .prefix = prefix}); }, "with load_torch");
      });
    }
    write_foreign(file, lstm_cell(1));
    expect_one_line([&] { load(file, *model.lstm, nullptr, {.strict = strict, .prefix = "cell"}); }, "with load_torch");
    save(file, EveryLayer(2));
    expect_one_line([&] { load_torch(file, model, {.strict = strict}); }, "read it with load");
  }
  EXPECT_EQ(snapshot(model), before);
}

TEST_F(TorchModel, ASharedLayerUnderOneOfItsPathsIsNoWrongFunction) {
  Module model;
  const Tracked<Linear<float>> first(model, "first", 2, 3, SeedGenerator(1)), second(model, "second", first.share());
  for (const char* path : {"first", "second"}) {
    Module other;
    const Tracked<Linear<float>> only(other, path, 2, 3, SeedGenerator(2));
    save(file, other);
    EXPECT_NO_THROW(load(file, model));
    save_torch(file, other);
    EXPECT_NO_THROW(load_torch(file, model));
  }
}

TEST_F(TorchModel, TheWrongFunctionShowsWhereTheNamesAreTheSame) {
  Affine model;
  const Adam adam(model);
  save(file, model, &adam);
  expect_one_line([&] { load_torch(file, model); }, "read it with load");
  const Saved<SeedGenerator> seeds(model, "seeds", 0U);
  save_torch(file, model);
  expect_one_line([&] { load(file, model); }, "read it with load_torch");
}

}  // namespace
}  // namespace trainkern::test
