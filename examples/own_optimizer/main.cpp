// Trains a parameter, an embedding and a hash table with the optimizer of rms_prop.hpp, on a schedule.
#include <cstdint>
#include <cstdio>
#include <exception>
#include <string>
#include <trainkern/trainkern.hpp>
#include <vector>

#include "rms_prop.hpp"

namespace {

namespace tk = trainkern;

/// price = base + the weekday's effect + the shop's
struct Model : tk::Module {
  tk::Parameter<float> base{*this, "base", 1};
  tk::Tracked<tk::Embedding<float>> weekdays{*this, "weekdays", 7, 1, tk::SeedGenerator(1)};
  tk::Tracked<tk::HashEmbeddingLayer<float>> shops{*this, "shops", 1};
};

}  // namespace

int main() try {
  const std::vector<int> weekdays{0, 0, 5, 5};
  const std::vector<std::int64_t> shops{4'000'000'007, 12, 4'000'000'007, 12};
  const Eigen::Vector4f prices{2.0F, 3.0F, 2.5F, 3.5F};

  Model model;
  RmsProp optimizer(model);
  tk::Matrix<float> by_weekday(4, 1), by_shop(4, 1), error;
  constexpr int steps = 300;
  for (int step = 0; step <= steps; ++step) {
    model.weekdays->forward(weekdays, by_weekday);
    model.shops->forward(shops, by_shop);
    error = (by_weekday + by_shop - prices).array() + model.base.value()(0, 0);

    tk::clear_grads(model);
    model.base.edit_grad()(0, 0) += error.sum();
    model.weekdays->backward(weekdays, error);
    model.shops->backward(shops, error);
    optimizer.step(static_cast<float>(0.02 * tk::linear_warmup(step, 10) * tk::cosine_decay(step, steps)));

    if (step % 100 != 0) continue;
    std::printf("step %d: loss %.4f, gradient norms", step, error.squaredNorm() / 2);
    model.for_each_trainable([](const std::string& path, const tk::Trainable& weight) {
      std::printf(" %s %.3f", path.c_str(), weight.grad_norm());
    });
    std::printf("\n");
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
