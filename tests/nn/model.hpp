#pragma once

#include "plain.hpp"

namespace trainkern::test {

/// x = embedding(ids);  h = norm(x + dropout(linear(x))), and a head that shares the embedding's table.
template <class T>
struct TiedModel : Module {
  static constexpr Index width = 19, classes = 37;
  Tracked<Embedding<T>> embedding;
  Tracked<Linear<T>> linear;
  Tracked<ResidualDropout<T>> residual;
  Tracked<LayerNorm<T>> norm;
  Tracked<SoftmaxHead<T>> head;
  Matrix<T> x, sum, h, d_x;

  TiedModel(double rate, const SeedGenerator& seeds)
      : embedding(*this, "embedding", classes, width, seeds.fork("embedding")),
        linear(*this, "linear", width, width, seeds.fork("linear")),
        residual(*this, "residual", rate, seeds.fork("residual")),
        norm(*this, "norm", width),
        head(*this, "head", *embedding) {}

  void forward(VectorView<const std::int64_t> ids, const Context& context = {}) {
    for (Matrix<T>* matrix : {&x, &sum, &h, &d_x}) matrix->resize(ids.size(), width);
    embedding->forward(ids, x, context);
    linear->forward(x, sum, context);
    residual->forward({.x = sum, .residual = x, .out = h, .norm = &*norm, .sum = sum}, context);
  }

  double learn(VectorView<const std::int64_t> ids, VectorView<const std::int64_t> targets,
               const Context& context = {}) {
    forward(ids, context);
    const double loss = head->loss({.x = h, .targets = targets, .d_x = h}, {}, context);
    residual->backward({.d_out = h, .d_x = sum, .d_residual = h, .norm = &*norm, .sum = sum}, context);
    linear->backward(x, sum, d_x, context);
    embedding->backward(ids, d_x, context);
    embedding->backward(ids, h, context);
    return loss;
  }
};

/// The dense and the sparse part together.
template <class T>
Matrix<T> whole_gradient(Parameter<T>& parameter) {
  Matrix<T> whole = Matrix<T>::Zero(parameter.rows(), parameter.cols());
  if (parameter.has_grad()) whole = parameter.grad().eigen();
  const SparseGradient<T>& sparse = parameter.sparse_grad();
  for (Index i = 0; i < sparse.size(); ++i) whole.row(sparse.ids()[i]) += sparse.values().eigen().row(i);
  return whole;
}

}  // namespace trainkern::test
