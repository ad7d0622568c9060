// The libFuzzer targets for load(), among which the variable TARGET chooses. Any bytes must either load or throw Error,
// and a load that throws must change nothing. They run in a folder that tests/fuzz/run has prepared.

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string_view>

#include "../checkpoint/everything.hpp"
#include "../checkpoint/snapshot.hpp"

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

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const char* const variable = std::getenv("TARGET");
  const std::string_view target = variable != nullptr ? variable : "reader";
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  if (target == "manifest") {
    check_set(input);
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
