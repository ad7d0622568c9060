// Writes the files that check_interop.py reads: for each model, its export for PyTorch and a checkpoint that
// also holds an input and the model's output.

#include <cstdio>
#include <filesystem>
#include <string>
#include <trainkern/checkpoint.hpp>
#include <trainkern/trainkern.hpp>

namespace {

using namespace trainkern;

constexpr Index steps = 6, batch = 3, inputs = 5, units = 7;

template <class Layer>
struct Run : Module {
  Tracked<Layer> rnn{*this, "rnn"};
  Saved<Matrix<float>> x{*this, "x", Matrix<float>::Random(steps*batch, inputs)}, y{*this, "y"};
  Parameter<Eigen::bfloat16> narrow{*this, "narrow", 3};
};

template <class Layer, class... Arguments>
void write(const std::filesystem::path& folder, const std::string& name, Arguments&&... arguments) {
  Run<Layer> run;
  Layer& rnn = run.rnn.emplace(std::forward<Arguments>(arguments)...);
  run.y->resize(steps * batch, rnn.outputs());
  run.narrow.edit()(0, 1) = Eigen::bfloat16(1.5F);

  // A large step makes all the biases differ, and gives the optimizer something to save.
  const SequenceView<float> x = time_major(*run.x, batch), y = time_major(*run.y, batch);
  Adam adam(run, {.learning_rate = 0.3});
  rnn.forward({.x = x, .y = y});
  rnn.backward({.d_y = y});
  adam.step();
  rnn.forward({.x = x, .y = y, .training = false});

  save_torch(folder / (name + ".torch.safetensors"), rnn);
  save(folder / (name + ".safetensors"), run, &adam, {.metadata = {{"name", name}}});
}

struct Tagger : Module {
  Tagger() { output.tie(words->embeddings); }
  Tracked<Embedding<float>> words{*this, "words", 9, inputs, SeedGenerator(1)};
  Tracked<Gru<float>> rnn{*this, "rnn", inputs, inputs, SeedGenerator(2)};
  Parameter<float> output{*this, "output", 9, inputs};
  Saved<float> scale{*this, "scale"};
};

/// Loads a model that PyTorch has split over several files, and exports it whole.
void pass_through(const std::filesystem::path& folder) {
  Tagger model;
  load_torch(folder / "tagger.safetensors.index.json", model);
  save_torch(folder / "tagger.safetensors", model);

  Lstm<float> cell(inputs, units, SeedGenerator(3));
  load_torch(folder / "cell.safetensors", cell, {.prefix = "cell"});
  save_torch(folder / "cell.again.safetensors", cell, "cell", {.base = folder / "cell.safetensors"});
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fprintf(stderr, "usage: %s FOLDER\n", argv[0]);
    return 2;
  }
  const std::filesystem::path folder = argv[1];
  pass_through(folder);
  write<Lstm<float>>(folder, "lstm", inputs, units, SeedGenerator(1));
  write<Gru<float>>(folder, "gru", inputs, units, SeedGenerator(2));
  write<Bidirectional<Gru<float>>>(folder, "gru_no_bias", inputs, units, SeedGenerator(3),
                                   RecurrentOptions{.use_bias = false});
  write<Stacked<Bidirectional<Lstm<float>>>>(folder, "lstm_stack", 2, inputs, units, SeedGenerator(4));
  write<Stacked<Bidirectional<Gru<float>>>>(folder, "gru_stack", 3, inputs, units, SeedGenerator(5));
}
