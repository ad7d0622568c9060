// Files that other programs wrote.

#include "scratch.hpp"

namespace trainkern::test {
namespace {

namespace fs = std::filesystem;

struct Foreign : WithScratch {
  const RawTensor kernel = RawTensor::of_floats("kernel", "2,3", {1, 2, 3, 4, 5, 6});
  const RawTensor bias = RawTensor::of_floats("bias", "3", {7, 8, 9});
  const fs::path index = folder / "model.safetensors.index.json";
  Affine<> model;

  static RawTensor named(const std::string& name, RawTensor tensor) {
    tensor.name = name;
    return tensor;
  }
};

TEST_F(Foreign, EveryTypeOfTheFormatIsListedAndPassedOver) {
  std::vector<RawTensor> tensors{kernel, bias};
  for (const auto& [dtype, bits] : std::map<std::string, std::size_t>{{"C64", 64},
                                                                      {"F4", 4},
                                                                      {"F6_E2M3", 6},
                                                                      {"F6_E3M2", 6},
                                                                      {"F8_E8M0", 8},
                                                                      {"F8_E4M3FNUZ", 8},
                                                                      {"F8_E5M2FNUZ", 8}})
    tensors.push_back({dtype, dtype, "2,4", std::string(bits, 'x')});
  write_foreign(file, tensors);
  std::vector<std::string> skipped;
  load(file, model, nullptr, {.strict = false, .skipped = &skipped});
  EXPECT_EQ(snapshot(model), snapshot(Affine(1)));
  EXPECT_EQ(skipped.size(), 7U);
  EXPECT_EQ(read_tensors(file).at(1), (TensorDescription{"F4", "F4", {2, 4}}));
  EXPECT_EQ(read_tensors(file).back(), (TensorDescription{"kernel", "F32", {2, 3}}));

  write_foreign(file, {{"odd", "F4", "3", "xx"}});
  EXPECT_REFUSED("odd has 12 bits, which are no whole bytes", read_tensors(file));
  write_foreign(file, {kernel, {"bias", "F8_E8M0", "3", "xxx"}});
  EXPECT_REFUSED("bias is F8_E8M0 in the file, but must be F32", load(file, model, nullptr, {.convert = true}));
}

TEST_F(Foreign, AModelSplitOverFilesLoadsThroughItsIndex) {
  write_foreign(folder / "1-of-2", {kernel});
  write_foreign(folder / "2-of-2", {bias});
  for (const char* start : {"", "\xEF\xBB\xBF", "\r\n "}) {
    write_bytes(index, start + std::string(R"({"metadata": {"total_size": 36, "list": [1.5]},)") +
                           R"( "weight_map": {"kernel": "1-of-2", "bias": "2-of-2"}})");
    Affine loaded;
    load(index, loaded);
    EXPECT_EQ(snapshot(loaded), snapshot(Affine(1)));
  }
  EXPECT_EQ(read_metadata(index), (Metadata{{"total_size", "36"}}));
  EXPECT_EQ(read_tensors(index).size(), 2U);
  if (!makes_links) return;

  fs::create_directory(folder / "elsewhere");
  fs::create_symlink(index, folder / "elsewhere/link");
  load(folder / "elsewhere/link", model);
  EXPECT_EQ(snapshot(model), snapshot(Affine(1)));
}

TEST_F(Foreign, EachFaultOfAnIndexIsNamed) {
  write_foreign(folder / "part", {kernel});
  const std::vector<std::pair<std::string, std::string>> texts{
      {R"({"weight_map": {"kernel": "part", "bias": "absent"}})", "absent: cannot open"},
      {R"({"weight_map": {"kernel": "part", "bias": "part"}})", "has bias in part, which lacks it"},
      {R"({"weight_map": {"kernel": "part", "kernel": "part"}})", "repeats kernel"},
      {R"({"weight_map": {"kernel": "../part"}})", "must lie in the folder"},
      {R"({"weight_map": {"kernel": "/part"}})", "must lie in the folder"},
      {R"({"weight_map": {"kernel": 1}})", "must give the name of a file for kernel"},
      {R"({"weight_map": {"kernel": "model.safetensors.index.json"}})", "not a safetensors file"},
      {R"({"weight_map": ["part"]})", "without a weight_map"},
      {R"({"hidden_size": 768})", "without a weight_map"},
      {R"({"weight_map": {"kernel": "part")", "not valid JSON"},
      {R"({"a":)" + std::string(100'000, '['), "nests deeper than 16"},
      {"version https://git-lfs.github.com/spec/v1", "a pointer of Git LFS"},
  };
  for (const auto& [text, message] : texts) {
    write_bytes(index, text);
    EXPECT_REFUSED(message, load(index, model)) << text.substr(0, 80);
  }
  write_bytes(index, R"({"weight_map": )");
  fs::resize_file(index, 100'000'001);
  EXPECT_REFUSED("the limit for an index is 100000000", load(index, model));
  EXPECT_EQ(snapshot(model), snapshot(Affine()));
}

TEST_F(Foreign, RenamingGivesAnyTensorAnyPath) {
  write_foreign(file, {named("embeddings.word_embeddings.weight", kernel), named("embeddings.LayerNorm.bias", bias)});
  Embedding<float> words(2, 3, SeedGenerator(1));
  load(file, words, nullptr, {.strict = false, .rename = {{"embeddings.word_embeddings.weight", "embeddings"}}});
  EXPECT_EQ(words.embeddings.value()(1, 2), 6);

  const std::map<std::string, std::string> rename{{"embeddings.word_embeddings.weight", "kernel"},
                                                  {"embeddings.LayerNorm", ""}};
  for (const char* prefix : {"", "embeddings"}) {
    Affine loaded;
    load(file, loaded, nullptr, {.prefix = prefix, .rename = rename});
    EXPECT_EQ(snapshot(loaded), snapshot(Affine(1)));
  }
  write_foreign(file, {named("bias", kernel), named("kernel", bias)});
  EXPECT_REFUSED("bais is to be renamed, but is missing", load(file, model, nullptr, {.rename = {{"bais", "kernel"}}}));
  EXPECT_REFUSED("kernel would be both kernel and bias", load(file, model, nullptr, {.rename = {{"bias", "kernel"}}}));
  load(file, model, nullptr, {.rename = {{"bias", "kernel"}, {"kernel", "bias"}}});
  EXPECT_EQ(snapshot(model), snapshot(Affine(1)));
}

TEST_F(Foreign, SlotsFollowARenamedModule) {
  Affine source(1);
  Adam source_adam(source, {.learning_rate = 0.5});
  source.bias.edit_grad()(0, 0) = 1;
  source_adam.step();
  save(file, source, &source_adam);
  Module outer;
  const Tracked<Affine<>> inner(outer, "inner", std::in_place);
  Adam adam(outer);
  load(file, outer, &adam, {.rename = {{"", "inner"}}});
  EXPECT_EQ(snapshot(*inner), snapshot(source));
  EXPECT_EQ(adam.step_count(inner->bias), 1);
  EXPECT_EQ(adam.options().learning_rate, 0.5);
}

TEST_F(Foreign, ATiedWeightLoadsFromAnyOfItsPathsAndOnlyCopiesThatDifferAreRefused) {
  Module tied;
  Tracked<Affine<>> first(tied, "first", std::in_place), shared(tied, "shared", first.share());
  Parameter<float> output(tied, "output", 2, 3);
  output.tie(first->kernel);
  const RawTensor in_half{"output", "F16", "2,3", std::string("\0\x3C\0\x40\0\x42\0\x44\0\x45\0\x46", 12)};
  for (const std::vector<RawTensor>& tensors : std::vector<std::vector<RawTensor>>{
           {named("output", kernel), named("first.bias", bias)},
           {named("shared.kernel", kernel), named("shared.bias", bias)},
           {named("first.kernel", kernel), named("shared.kernel", kernel), in_half, named("shared.bias", bias)}}) {
    output.edit().eigen().setZero();
    write_foreign(file, tensors);
    load(file, tied);
    EXPECT_EQ(snapshot(*first), snapshot(Affine(1)));
  }
  write_foreign(file, {named("shared.kernel", kernel), RawTensor::of_floats("output", "2,3", {1, 2, 3, 4, 5, 0}),
                       named("first.bias", bias)});
  EXPECT_REFUSED("shared.kernel differs from output, but in the model they are one", load(file, tied));
}

}  // namespace
}  // namespace trainkern::test
