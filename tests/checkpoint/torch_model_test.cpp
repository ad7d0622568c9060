// Whole models, cells and embeddings under PyTorch's names.

#include "scratch.hpp"
#include "trainkern/layers.hpp"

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

}  // namespace
}  // namespace trainkern::test
