#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "support/data.hpp"
#include "trainkern/trainkern.hpp"

namespace trainkern::bench {

/// The sizes of the 26 tables for Criteo's Kaggle data, with at most a million rows each.
inline constexpr std::array<Index, 26> click_rows{
    1460, 583,   1'000'000, 1'000'000, 305,  24,   12517, 633,       3,  93145, 5683,    1'000'000, 3194,
    27,   14992, 1'000'000, 10,        5652, 2173, 4,     1'000'000, 18, 15,    286'181, 105,       142'572};

/// The network of examples/click_model on tables of fixed sizes, which is what FBGEMM has.
class ClickModel : public Module {
 public:
  static constexpr Index counts = 13, width = 16, vectors = 1 + click_rows.size(), pairs = vectors * (vectors - 1) / 2;

  explicit ClickModel(Index batch)
      : features_(batch, vectors * width),
        d_features_(batch, vectors * width),
        interactions_(batch, width + pairs),
        d_interactions_(batch, width + pairs),
        logits_(batch, 1) {}

  /// Returns the loss. `ids` has all of table 0, then those of table 1.
  double step(MatrixView<const float> x, VectorView<const std::int64_t> ids, MatrixView<const float> labels) {
    const Context context = effective_context();
    clear_grads(*this);
    bottom_->forward(x, features_.leftCols(width));
    tables_->forward(ids, {}, features_.rightCols(tables_->cols()));
    outside([&] { interactions_.leftCols(width) = features_.leftCols(width); });
    dot_interaction(features_, width, interactions_.rightCols(pairs), context);
    top_->forward(interactions_, logits_);
    const double loss = binary_cross_entropy_with_logits(logits_, labels, logits_);

    top_->backward(logits_, d_interactions_);
    dot_interaction_backward(features_, width, d_interactions_.rightCols(pairs), d_features_, context);
    outside([&] { d_features_.leftCols(width) += d_interactions_.leftCols(width); });
    bottom_->backward(d_features_.leftCols(width), {});
    tables_->backward(ids, {}, d_features_.rightCols(tables_->cols()));
    bottom_adam_.step();
    top_adam_.step();
    adagrad_.step();
    return loss;
  }

  /// What the steps have spent in code that is not the library's.
  double seconds_outside = 0;

 private:
  using Sizes = std::vector<Index>;

  static std::vector<TableShape> shapes() {
    std::vector<TableShape> result;
    for (const Index rows : click_rows) result.push_back({.rows = rows, .cols = width});
    return result;
  }

  template <class Work>
  void outside(const Work& work) {
    Stopwatch watch;
    work();
    seconds_outside += watch.lap();
  }

  Tracked<Mlp<float>> bottom_{*this, "bottom", Sizes{counts, 256, 64, width}, SeedGenerator(1),
                              MlpOptions{.last_activation = Activation::relu}};
  Tracked<Mlp<float>> top_{*this, "top", Sizes{width + pairs, 256, 128, 1}, SeedGenerator(2)};
  Tracked<EmbeddingBagsLayer<float>> tables_{*this, "tables", shapes(), SeedGenerator(3)};
  Adam bottom_adam_{*bottom_, {.epsilon_mode = EpsilonMode::torch_adam}};
  Adam top_adam_{*top_, {.epsilon_mode = EpsilonMode::torch_adam}};
  RowwiseAdagrad adagrad_{*tables_};
  Matrix<float> features_, d_features_, interactions_, d_interactions_, logits_;
};

}  // namespace trainkern::bench
