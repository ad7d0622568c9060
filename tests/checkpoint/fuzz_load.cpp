// The libFuzzer target that tests/checkpoint/fuzz runs. Any bytes must either load or throw Error, and a load
// that throws must change nothing.
#include <cstddef>
#include <cstdint>
#include <cstdlib>

#include "everything.hpp"
#include "snapshot.hpp"

namespace {

using namespace trainkern;

/// Returns whether the file loaded.
bool try_load(const char* path, test::Everything& model, Adam& adam, const LoadOptions& options) try {
  load(path, model, &adam, options);
  return true;
} catch (const Error&) {
  return false;
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const char* const path = "input.safetensors";
  test::write_bytes(path, {reinterpret_cast<const char*>(data), size});
  try {
    static_cast<void>(read_metadata(path));
  } catch (const Error&) {
    return 0;
  }

  test::Everything model(1);
  Adam adam(model);
  static const test::Snapshot fresh = test::snapshot(model, &adam);
  const bool loaded =
      try_load(path, model, adam, {}) || try_load(path, model, adam, {.strict = false, .convert = true});
  const test::Snapshot after = test::snapshot(model, &adam);  // what has loaded must be fit to save
  if (!loaded && after != fresh) std::abort();
  return 0;
}
