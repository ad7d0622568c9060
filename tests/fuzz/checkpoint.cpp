// The libFuzzer targets for load(), among which the variable TARGET chooses. Any bytes must either load or throw Error,
// and a load that throws must change nothing. They run in a folder that tests/fuzz/run has prepared.

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <string>
#include <string_view>

#include "../checkpoint/everything.hpp"
#include "../checkpoint/snapshot.hpp"
#include "../checkpoint/streaming.hpp"

namespace {

using namespace trainkern;

/// The model of the kept sets.
struct Tables : Module {
  explicit Tables(std::uint64_t /*seed*/) {}
  Parameter<float> gain{*this, "gain", 1};
  Tracked<HashEmbeddingLayer<float>> users{*this, "users", 1}, own{*this, "own", 1};
};

template <class Call>
bool succeeds(const Call& call) try {
  call();
  return true;
} catch (const Error&) {
  return false;
}

template <class Model>
void check_load(const char* path) {
  if (!succeeds([&] { static_cast<void>(read_tensors(path)); })) return;
  Model model(1);
  Adam adam(model);
  static const test::Snapshot fresh = test::snapshot(model, &adam);
  const bool loaded = succeeds([&] { load(path, model, &adam); }) ||
                      succeeds([&] { load(path, model, &adam, {.strict = false, .convert = true}); }) ||
                      succeeds([&] { load(path, model, &adam, {.weights_only = true, .skip_mismatched = true}); }) ||
                      succeeds([&] {
                        load_torch(path, model, {.strict = false, .rename = {{"a", "users"}}});
                      });
  const test::Snapshot after = test::snapshot(model, &adam);  // what has loaded must be fit to save
  if (!loaded && after != fresh) std::abort();
}

/// The input stands in for the file of the rank that it names, or else for the manifest.
void check_set(std::string_view input) {
  const char* name = "set";
  if (input.find(R"("rank":"0")") != std::string_view::npos) name = "set.1.rank-0-of-2";
  if (input.find(R"("rank":"1")") != std::string_view::npos) name = "set.1.rank-1-of-2";
  const std::string sound = test::read_bytes(name);
  test::write_bytes(name, input);
  if (succeeds([&] { static_cast<void>(read_metadata(name)); })) check_load<Tables>("set");
  test::write_bytes(name, sound);
}

/// The files of a chain must have checksums. With the right one, changed bytes get past the reader.
std::string with_right_checksum(std::string_view input) {
  std::string file(input);
  std::uint64_t length = 0;
  if (file.size() < sizeof length) return file;
  std::memcpy(&length, file.data(), sizeof length);
  if (length > file.size() - sizeof length) return file;
  const std::string_view key = R"("trainkern.checksum":")", data = input.substr(sizeof length + length);
  succeeds([&] {
    const detail::Header header = detail::parse_header("", file.substr(sizeof length, length), std::ssize(data));
    const std::string checksum = detail::file_checksum(header, [&](const detail::TensorInfo& tensor) {
      detail::Crc32 crc;
      crc.add(data.data() + tensor.begin, tensor.end - tensor.begin);
      return crc;
    });
    if (const std::size_t at = file.find(key); at != std::string::npos)
      file.replace(at + key.size(), checksum.size(), checksum);
  });
  return file;
}

/// The input stands in for the head of the kept chain, for the manifest of a set, or else for the middle link.
void check_chain(std::string_view given) {
  static const detail::ChainHead kept = detail::Checkpoint("", "chain").head();
  const std::string input = with_right_checksum(given);
  if (input.find("shards.") != std::string::npos) {
    test::write_bytes("set", input);
    return check_load<Tables>("set");
  }
  if (input.find("chain.links") != std::string::npos) {
    test::write_bytes("chain", input);
    return check_load<test::Streaming>("chain");
  }
  detail::ChainHead head = kept;
  head.links[1].stamp = 0;
  if (input.size() % 2 == 0) head.links.pop_back();
  test::write_bytes(head.file("chain", 1), input);
  const auto name_it = [&] {
    head.links[1].id = detail::SafetensorsFile({"", head.file("chain", 1)}).id().value_or(detail::FileId());
    detail::AtomicFile file("", "chain");
    head.write(file, "", {});
  };
  if (succeeds(name_it)) check_load<test::Streaming>("chain");
}

/// No manifest of an incremental save is kept, so one is made for the corpus.
void seed_chained_manifest() {
  detail::Manifest set = detail::Manifest::read("", "set");
  set.incremental = true;
  set.write("corpus/manifest", {});
  set.follow(detail::Manifest(set));
  set.write("corpus/longer_manifest", {});
}

std::string_view chosen_target() {
  static const char* const variable = std::getenv("TARGET");
  return variable != nullptr ? variable : "reader";
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  if (chosen_target() == "chain") seed_chained_manifest();
  return 0;
}

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view target = chosen_target();
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  if (target == "manifest") {
    check_set(input);
    return 0;
  }
  if (target == "chain") {
    check_chain(input);
    return 0;
  }
  test::write_bytes("input", input);
  if (target == "index") {
    check_load<Tables>("input");
  } else {
    check_load<test::Everything>("input");
  }
  return 0;
}
