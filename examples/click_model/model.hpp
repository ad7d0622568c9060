#pragma once

// DLRM (Naumov et al. 2019). One network makes a vector of a line's counts, and a table has one for each category.
// Another network takes the first vector and the dot products of all pairs, and gives the logit of a click.

#include <trainkern/trainkern.hpp>

#include "batch.hpp"

namespace click_model {

namespace tk = trainkern;

constexpr tk::Index width = 16, pairs = vectors * (vectors - 1) / 2;

using Table = tk::HashEmbeddingLayer<float, tk::RowwiseAdagradOptions>;
using TableOptions = tk::HashTableOptions<tk::RowwiseAdagradOptions>;
using Sizes = std::vector<tk::Index>;

struct Model : tk::Module {
  tk::Tracked<tk::Mlp<float>> bottom, top;
  tk::Tracked<Table> table;
  tk::Matrix<float> features, interactions, logits, d_features, d_interactions, d_logits;

  Model(const tk::SeedGenerator& seeds, const TableOptions& table_options)
      : bottom(*this, "bottom", Sizes{count_columns, 256, 64, width}, seeds.fork("bottom"),
               tk::MlpOptions{.last_activation = tk::Activation::relu}),
        top(*this, "top", Sizes{width + pairs, 256, 128, 1}, seeds.fork("top")),
        table(*this, "table", width, table_options) {}

  /// Leaves each line's logit in `logits`.
  void forward(const Batch& batch) {
    const auto lines = static_cast<tk::Index>(batch.size());
    features.resize(lines, vectors * width);
    interactions.resize(lines, width + pairs);
    logits.resize(lines, 1);

    table->forward(batch.keys, vectors_in(features));
    bottom->forward(tk::MatrixView<const float>(batch.counts.data(), lines, count_columns), features.leftCols(width));
    interactions.leftCols(width) = features.leftCols(width);
    tk::dot_interaction(features, width, interactions.rightCols(pairs), effective_context());
    top->forward(interactions, logits);
  }

  /// Adds the gradients of the last forward's mean log loss, and returns that loss.
  double backward(const Batch& batch) {
    d_features.resizeLike(features);
    d_interactions.resizeLike(interactions);
    d_logits.resizeLike(logits);

    const tk::MatrixView<const float> labels(batch.labels.data(), logits.rows(), 1);
    const double loss = tk::binary_cross_entropy_with_logits(logits, labels, d_logits);
    top->backward(d_logits, d_interactions);
    tk::dot_interaction_backward(features, width, d_interactions.rightCols(pairs), d_features, effective_context());
    d_features.leftCols(width) += d_interactions.leftCols(width);
    bottom->backward(d_features.leftCols(width), {});
    table->backward(batch.keys, vectors_in(d_features));
    return loss;
  }

  /// The same memory, with a row for each key.
  static tk::MatrixView<float> vectors_in(tk::Matrix<float>& lines) {
    return {lines.data(), lines.size() / width, width};
  }
};

}  // namespace click_model
