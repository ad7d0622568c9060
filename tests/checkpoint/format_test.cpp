#include <cstdint>
#include <utility>

#include "scratch.hpp"
#include "support/allocations.hpp"

namespace trainkern::test {
namespace {

struct Format : WithScratch {
  static std::string length_field(std::uint64_t length) {
    return {reinterpret_cast<const char*>(&length), sizeof length};
  }

  void write_file(const std::string& header, const std::string& data) const {
    write_bytes(file, length_field(header.size()) + header + data);
  }

  static std::string entry(const std::string& name, const std::string& shape, const std::string& offsets) {
    return '"' + name + R"(":{"dtype":"U8","shape":[)" + shape + R"(],"data_offsets":[)" + offsets + "]}";
  }

  /// A file with parameters, an optimizer and metadata.
  std::string sample() {
    Affine source(1, 1, 2);
    Adam source_adam(source);
    source.bias.edit_grad()(0, 0) = 1;
    source_adam.step();
    save(file, source, &source_adam, {.metadata = {{"epoch", "3"}}});
    return read_bytes(file);
  }

  Affine<> model{50, 1, 2};
  Adam adam{model};
};

TEST_F(Format, AFileCutAtAnyLengthIsRefused) {
  const std::string bytes = sample();
  const Snapshot before = snapshot(model, &adam);
  for (std::size_t length = bytes.size(); length-- > 0;) {
    std::filesystem::resize_file(file, length);
    EXPECT_REFUSED("cut short", load(file, model, &adam)) << length;
  }
  EXPECT_EQ(snapshot(model, &adam), before);
}

TEST_F(Format, AFileWithAnyOneByteChangedIsRefused) {
  const std::string bytes = sample();
  const Snapshot before = snapshot(model, &adam);
  std::fstream stream(file, std::ios::in | std::ios::out | std::ios::binary);
  const auto put = [&](std::size_t i, char byte) { stream.seekp(static_cast<std::streamoff>(i)).put(byte).flush(); };
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    put(i, static_cast<char>(bytes[i] ^ (1 << i % 8)));
    EXPECT_REFUSED("load: ", load(file, model, &adam, {.strict = false, .convert = true})) << i;
    put(i, bytes[i]);
  }
  EXPECT_EQ(snapshot(model, &adam), before);
  load(file, model, &adam);
  EXPECT_NE(snapshot(model, &adam), before);
}

TEST_F(Format, ALaterVersionIsRefusedByName) {
  std::string bytes = sample();
  const std::string key = R"("trainkern.version":")";
  bytes[bytes.find(key) + key.size()] = '2';
  write_bytes(file, bytes);
  EXPECT_REFUSED("format version 2, but this release reads version 1", load(file, model));
}

TEST_F(Format, EveryTensorIsAlignedToItsType) {
  const Saved<bool> flag(model, "a_flag");
  const Parameter<Eigen::half> odd(model, "odd", 3);
  const Saved<double> wide(model, "wide");
  save(file, model);
  const detail::SafetensorsFile saved({"test", file});
  Index data_bytes = 0;
  for (const auto& [name, tensor] : saved.tensors()) {
    EXPECT_EQ(tensor.begin % detail::info_of(tensor.dtype).bytes, 0) << name;
    data_bytes += tensor.end - tensor.begin;
  }
  EXPECT_EQ((static_cast<Index>(std::filesystem::file_size(file)) - data_bytes) % 8, 0);
}

TEST_F(Format, AnotherProgramsFileLoadsWithoutAChecksum) {
  write_file(R"({ "on": {"data_offsets": [5, 6], "shape": [], "dtype": "BOOL", "note": {"a": [1, null]}},
                 "__metadata__": null, "none": {"dtype": "F32", "shape": [0, 4], "data_offsets": [1, 1]},
                 "w\u00e9": {"dtype": "F32", "shape": [1], "data_offsets": [1, 5]}, )" +
                 entry("byte", "", "0,1") + "}\n",
             std::string("\x07\0\0\xC0\x3F\xFF", 6));
  Module foreign;
  const Parameter<float> weight(foreign, "w\xC3\xA9", 1), none(foreign, "none", 0, 4);
  const Saved<std::uint8_t> byte(foreign, "byte");
  const Saved<bool> on(foreign, "on");
  load(file, foreign);
  EXPECT_EQ(weight.value()(0, 0), 1.5F);
  EXPECT_EQ(*byte, 7);
  EXPECT_EQ(*on, true);
}

TEST_F(Format, EachBrokenRuleIsNamed) {
  const std::string a = entry("a", "4", "0,4");
  std::string many_ones = "4";
  for (int i = 0; i < 64; ++i) many_ones += ",1";
  const std::vector<std::pair<std::string, std::string>> headers{
      {"{" + entry("a", "3", "1,4") + "}", "a gap of 1 bytes before a"},
      {"{" + a + "," + entry("b", "2", "2,4") + "}", "b overlaps"},
      {"{" + a + "," + entry("b", "0", "2,2") + "}", "b overlaps"},
      {"{" + entry("a", "3", "0,3") + "}", "1 bytes after its last tensor"},
      {"{" + entry("a", "5", "0,4") + "}", "a spans 4 bytes, but its shape and dtype need 5"},
      {"{" + entry("a", "4", "4,0") + "}", "a spans -4 bytes"},
      {"{" + a + "," + a + "}", "repeats the key a"},
      {R"({"a":{"shape":[],"shape":[]}})", "repeats the key shape in a"},
      {R"({"__metadata__":{"k":"1","k":"2"}})", "repeats the key k"},
      {R"({"__metadata__":{},"__metadata__":{}})", "repeats the key __metadata__"},
      {R"({"__metadata__":{"k":1}})", "the metadata k must be a string"},
      {"{" + entry("a", "4294967296,4294967296", "0,0") + "}", "overflows"},
      {"{" + entry("a", "0,4294967296,4294967296", "0,0") + "}", "overflows"},
      {"{" + entry("a", "-4", "0,4") + "}", "the shape of a must be a list of integers"},
      {"{" + entry("a", "4.0", "0,4") + "}", "the shape of a must be a list of integers"},
      {"{" + entry("a", "[4]", "0,4") + "}", "the shape of a must be a list of integers"},
      {"{" + entry("a", "4", "0,9223372036854775808") + "}", "the data_offsets of a must be a list"},
      {"{" + entry("a", "4", "0,4,4") + "}", "must be two numbers"},
      {"{" + entry("a", many_ones, "0,4") + "}", "over 64 numbers"},
      {R"({"a":{"dtype":"F7"}})", "unknown dtype \"F7\""},
      {R"({"a":{"dtype":"U8","data_offsets":[0,4]}})", "a has no shape"},
      {R"({"a":[]})", "a must be a JSON object"},
      {R"({"a":{"x":)" + std::string(100'000, '['), "nests deeper than 16"},
      {R"({"a":{"x":["\"]]\\",)" + std::string(14, '['), "nests deeper than 16"},
      {R"({"a":{"x":["\"[[\\",)" + std::string(13, '['), "not valid JSON"},
      {"{" + a + "} x", "not valid JSON"},
      {"{\"\xFF\":{}}", "not valid JSON"},
      {"{" + a + "}" + '\0', "not a JSON object"},
      {"[]", "not a JSON object"},
      {"", "not a JSON object"},
  };
  for (const auto& [header, message] : headers) {
    write_file(header, "data");
    EXPECT_REFUSED(message, load(file, model)) << header.substr(0, 200);
  }
}

TEST_F(Format, SizesAreCheckedBeforeAnythingIsAllocatedForThem) {
  const std::int64_t before = allocated_bytes();
  write_bytes(file, length_field(100'000'001) + "{}");
  EXPECT_REFUSED("the limit is 100000000", load(file, model));
  write_bytes(file, length_field(100'000'000) + "{}");
  EXPECT_REFUSED("cut short", load(file, model));
  const Saved<std::vector<std::uint8_t>> list(model, "list");
  write_file("{" + entry("list", "1000000000", "0,1000000000") + "}", "data");
  EXPECT_REFUSED("cut short", load(file, model));
  EXPECT_LT(allocated_bytes() - before, 100'000);
}

TEST_F(Format, WhatIsNoSafetensorsFileIsSaidToBeNone) {
  EXPECT_REFUSED("model.safetensors: cannot open the file: No such file", load(file, model));
  EXPECT_REFUSED("not a regular file", load(folder, model));
  write_bytes(file, "some text, and nothing else");
  EXPECT_REFUSED("not a safetensors file", load(file, model));
  write_bytes(file, std::string("PK\3\4\0\0\x08\x08", 8));
  EXPECT_REFUSED("zip archive", load(file, model));
}

}  // namespace
}  // namespace trainkern::test
