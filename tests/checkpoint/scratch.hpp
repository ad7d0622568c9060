#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <string>

#include "snapshot.hpp"
#include "support/errors.hpp"

namespace trainkern::test {

/// A folder that lasts for one test, and a path in it.
struct WithScratch : testing::Test {
  static std::filesystem::path make_folder() {
    std::string name = (std::filesystem::temp_directory_path() / "trainkern-XXXXXX").string();
    if (!::mkdtemp(name.data())) throw Error("cannot make " + name);
    return name;
  }

  ~WithScratch() override { std::filesystem::remove_all(folder); }

  std::filesystem::path folder = make_folder(), file = folder / "model.safetensors";
};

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
