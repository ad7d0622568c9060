#include <trainkern/optim.hpp>

// What the header gave, beyond the names of 1.0.0.
namespace given {
using trainkern::clear_grads, trainkern::clip_grad_value, trainkern::cosine_decay, trainkern::GroupOptions,
    trainkern::LazyOptimizer, trainkern::linear_decay, trainkern::linear_warmup, trainkern::RowwiseAdagrad,
    trainkern::RowwiseAdagradOptions, trainkern::Sgd, trainkern::SgdOptions, trainkern::step_decay,
    trainkern::Trainable;
}

using namespace trainkern;

int main() {
  Module model;
  Parameter<float> weight(model, "weight", 1);
  Sgd sgd(model, {linear_warmup(0, 2), 0.5, true});
  sgd.set_group("w*", {2, 0});
  clear_grads(model);
  weight.grad()(0, 0) = 3;
  clip_grad_value(model, 1);
  sgd.step();
  return weight.value()(0, 0) == -1.5F ? 0 : 1;
}
