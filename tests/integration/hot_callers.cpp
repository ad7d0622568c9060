// GCC compiles all that follows a call of a cold function for size. No call of the library may do that to a user's
// code, so hot_callers.cmake looks for each call of users_code() in the sections for hot code.

#include "trainkern/checkpoint.hpp"
#include "trainkern/trainkern.hpp"

namespace tk = trainkern;

extern "C" void users_code();

struct Model : tk::Module {
  tk::Tracked<tk::Embedding<float>> embedding{*this, "embedding", 10, 4, tk::SeedGenerator(1)};
  tk::Tracked<tk::Lstm<float>> lstm{*this, "lstm", 4, 4, tk::SeedGenerator(2)};
};

void after_a_cell() {
  const tk::LstmCell<float> cell(4, 4);
  users_code();
}

void after_a_layer() {
  { const tk::Lstm<float> layer(4, 4, tk::SeedGenerator(1)); }
  users_code();
}

void after_a_model() {
  Model model;
  const tk::Adam adam(model);
  users_code();
}

void after_a_key() {
  tk::SeedGenerator seeds(1);
  static_cast<void>(seeds.next());
  users_code();
}

void after_an_initialiser(tk::Parameter<float>& parameter, tk::RandomKey key) {
  tk::orthogonal(parameter, key);
  users_code();
}

void after_a_group(tk::Adam& adam) {
  adam.set_group("*", {});
  users_code();
}

void after_a_step(Model& model, tk::Adam& adam) {
  tk::clip_grad_norm(model, 1.0);
  adam.step();
  tk::clear_grads(model);
  users_code();
}

void after_a_save(const Model& model, const tk::Adam& adam) {
  tk::save("model.safetensors", model, &adam);
  tk::save_torch("torch.safetensors", model);
  users_code();
}

void after_a_load(Model& model, tk::Adam& adam) {
  tk::load("model.safetensors", model, &adam);
  tk::load_torch("torch.safetensors", model);
  users_code();
}
