// A model that knows its own parameters, however they are nested, shared or tied.
#include <iostream>
#include <memory>
#include <string>
#include <trainkern/tracking.hpp>

namespace {

using namespace trainkern;

struct Dense : Module {
  Dense(Index inputs, Index units) : kernel(*this, "kernel", inputs, units), bias(*this, "bias", units) {}
  Parameter<float> kernel, bias;
};

struct Model : Module {
  Parameter<float> embedding{*this, "embedding", 1000, 64};
  TrackedVector<Dense> blocks{*this, "blocks"};
  TrackedMap<std::string, Dense> heads{*this, "heads"};
  Parameter<float> output{*this, "output", 1000, 64};
  Saved<int> epoch{*this, "epoch"};  // saved with the model, but not trained
};

}  // namespace

int main() try {
  Model model;
  model.blocks.emplace_back(64, 64);
  model.blocks.push_back(model.blocks.share(0));  // one module in two places is listed once
  model.heads.emplace("topic", 64, 20);
  model.output.tie(model.embedding);  // and so is a tied weight
  model.embedding.set_trainable(false);

  for (auto& [path, parameter] : model.named_parameters<float>())
    if (path.ends_with("bias")) parameter.edit().eigen().setConstant(0.1F);
  std::cout << model.summary();

  model.lock("the model is in training");
  model.heads.set("topic", std::make_shared<Dense>(64, 10));  // replacing is allowed
  try {
    model.heads.emplace("tone", 64, 2);  // growing is not
  } catch (const Error& error) {
    std::cout << "refused: " << error.what() << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
