#include <array>
#include <trainkern/nn.hpp>

// What the header gave, beyond the names of 1.0.0.
namespace given {
using trainkern::bias_dropout_add_norm, trainkern::bias_dropout_add_norm_backward,
    trainkern::binary_cross_entropy_with_logits, trainkern::clear_grads, trainkern::CrossEntropyOptions,
    trainkern::EmbeddingBags, trainkern::EmbeddingBagsLayer, trainkern::GroupOptions, trainkern::HashTableOptions,
    trainkern::HeadLoss, trainkern::LayerNorm, trainkern::LayerNormOptions, trainkern::Linear,
    trainkern::linear_cross_entropy, trainkern::LinearCrossEntropy, trainkern::LinearOptions, trainkern::log_softmax,
    trainkern::log_softmax_backward, trainkern::NonFiniteGradient, trainkern::Norm, trainkern::normalize,
    trainkern::normalize_backward, trainkern::NormOptions, trainkern::PackedMatrix, trainkern::PackOptions,
    trainkern::Reduction, trainkern::ResidualBackward, trainkern::ResidualDropout, trainkern::ResidualForward,
    trainkern::RowwiseAdagradOptions, trainkern::softmax_cross_entropy, trainkern::SoftmaxHead, trainkern::TableShape,
    trainkern::top_k, trainkern::Trainable;
}

using namespace trainkern;

int main() {
  const Matrix<float> x{{1, 3}};
  Matrix<float> logits(1, 2);
  normalize(x, logits, {Norm::layer, {}, {}, 1e-9});
  const double loss = softmax_cross_entropy(logits, std::array{0}, logits, {0, Reduction::sum, 2});
  return loss > 2.126 && loss < 2.128 && logits(0, 1) > 1.76F && logits(0, 1) < 1.77F ? 0 : 1;
}
