#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "snapshot.hpp"
#include "support/errors.hpp"
#include "support/scratch_path.hpp"

namespace trainkern::test {

#if defined(_WIN32)
inline constexpr bool makes_links = false;
#else
inline constexpr bool makes_links = true;
#endif

/// A folder that lasts for one test, and a path in it.
struct WithScratch : testing::Test {
  static std::filesystem::path make_folder() {
    std::filesystem::path path = scratch_path();
    if (!std::filesystem::create_directory(path)) throw Error(path.string() + " exists already");
    return path;
  }

  ~WithScratch() override { std::filesystem::remove_all(folder); }

  std::filesystem::path folder = make_folder(), file = folder / "model.safetensors";
};

inline std::ptrdiff_t files_in(const std::filesystem::path& folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

/// A tensor as another program would write it.
struct RawTensor {
  std::string name, dtype, shape, bytes;

  static RawTensor of_floats(const std::string& name, const std::string& shape, const std::vector<float>& values) {
    return {name, "F32", shape, {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)}};
  }
};

/// A safetensors file without the library's checksum.
inline void write_foreign(const std::filesystem::path& path, const std::vector<RawTensor>& tensors) {
  std::string header = R"({"__metadata__":{"source":"elsewhere"})", data;
  for (const RawTensor& tensor : tensors) {
    header += ",\"" + tensor.name + R"(":{"dtype":")" + tensor.dtype + R"(","shape":[)" + tensor.shape;
    header += R"(],"data_offsets":[)" + std::to_string(data.size());
    data += tensor.bytes;
    header += "," + std::to_string(data.size()) + "]}";
  }
  header += '}';
  const std::uint64_t length = header.size();
  write_bytes(path, std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data);
}

/// Its weights count up from `first`.
template <class T = float>
struct Affine : Module {
  explicit Affine(float first = 0, Index inputs = 2, Index units = 3)
      : kernel(*this, "kernel", inputs, units), bias(*this, "bias", units) {
    for (Parameter<T>* parameter : {&kernel, &bias}) {
      const auto weights = parameter->edit();
      for (Index i = 0; i < weights.size(); ++i) weights.data()[i] = static_cast<T>(first++);
    }
  }
  Parameter<T> kernel, bias;
};

}  // namespace trainkern::test
