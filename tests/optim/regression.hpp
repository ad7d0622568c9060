#pragma once

#include <cstdint>

#include "models.hpp"
#include "support/reference_case.hpp"

namespace trainkern::test {

/// The model of tests/python/make_optimizer_cases.py, with its inputs.
struct Regression : Module {
  static constexpr Index steps = 20, batch = 4;

  Regression() {
    for (auto& [path, parameter] : named_parameters<float>())
      parameter.edit().eigen() = stored().matrix<float>("start." + path);
  }

  static const ReferenceCase& stored() {
    static const ReferenceCase file(OPTIM_FOLDER "/torch_steps.safetensors");
    return file;
  }

  /// Forward and backward on the batch of that step. Returns the loss.
  float learn(Index step) {
    const Matrix<std::int64_t> ids = stored().matrix<std::int64_t>("ids").row(step);
    const bool uses_rare = stored().matrix("uses_rare")(0, step) != 0;
    const auto scales = scale.value().row(0).eigen().asDiagonal();

    Matrix<float> rows(batch, table->cols());
    table->forward(ids, rows);
    const Matrix<float> scaled = rows * scales;
    Matrix<float> error = -stored().matrix<float>("targets").middleRows(step * batch, batch);
    matmul(scaled, kernel.value(), error, {.accumulate = true});
    error.rowwise() += bias.value().row(0).eigen();
    if (uses_rare) error.rowwise() += rare.value().row(0).eigen();

    if (uses_rare) rare.edit_grad().eigen() += error.colwise().sum();
    bias.edit_grad().eigen() += error.colwise().sum();
    matmul(scaled, error, kernel.edit_grad(), {.transpose_a = true, .accumulate = true});
    Matrix<float> d_scaled(batch, table->cols());
    matmul(error, kernel.value(), d_scaled, {.transpose_b = true});
    scale.edit_grad().eigen() += d_scaled.cwiseProduct(rows).colwise().sum();
    table->backward(ids, Matrix<float>(d_scaled * scales));
    return error.squaredNorm() / 2;
  }

  Tracked<Embedding<float>> table{*this, "table", 12, 5, SeedGenerator(1)};
  Parameter<float> scale{*this, "scale", 5}, kernel{*this, "kernel", 5, 3}, bias{*this, "bias", 3};
  Parameter<float> rare{*this, "rare", 3};
};

/// SparseAdam and Adagrad take no decay for a sparse gradient, so only under Sgd has the embedding's group one.
template <class Optimizer>
void set_groups(Optimizer& optimizer) {
  optimizer.set_group("*bias", {.weight_decay = 0});
  optimizer.set_group("rare", {.learning_rate_scale = 0.5});
  GroupOptions table{.learning_rate_scale = 2};
  if (!std::is_same_v<Optimizer, Sgd>) table.weight_decay = 0;
  optimizer.set_group("table.*", table);
}

using Reset = void (*)(Module&, const Context&);

}  // namespace trainkern::test
