#pragma once

#include "support/allocations.hpp"
#include "support/contexts.hpp"
#include "support/errors.hpp"
#include "support/hash_tables.hpp"
#include "trainkern/trainkern.hpp"

namespace trainkern::test {

struct DenseModel : Module {
  DenseModel(Index rows, Index cols) : weights(*this, "weights", rows, cols) {}
  Parameter<float> weights;
};

/// One of everything that Adam steps.
struct TablesModel : Module {
  Parameter<double> bias{*this, "bias", 3};
  Tracked<Embedding<float>> words{*this, "words", 6, 2, SeedGenerator(1)};
  Tracked<HashEmbeddingLayer<float>> users{*this, "users", 2};

  /// The gradient's norm is 13.
  void backward() {
    Matrix<float> rows = Matrix<float>::Zero(2, 2), out(2, 2);
    bias.edit_grad()(0, 1) += 12;
    rows.col(0) << 1, 2;
    words->backward(Keys{4, 4}, rows);
    rows.col(0) << 1, 3;
    users->forward(Keys{-1, -1}, out);
    users->backward(Keys{-1, -1}, rows);
  }
};

/// An embedding that is also the output layer.
struct TiedModel : Module {
  TiedModel() { output.tie(input->embeddings); }
  Tracked<Embedding<float>> input{*this, "input", 3, 1, SeedGenerator(1)};
  Parameter<float> output{*this, "output", 3, 1};
};

}  // namespace trainkern::test
