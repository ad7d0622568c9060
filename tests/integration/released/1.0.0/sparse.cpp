#include <trainkern/sparse.hpp>
#include <vector>

#include "own_names.hpp"

// All that the header gave.
namespace given {
using trainkern::AdamOptions, trainkern::BiasCorrection, trainkern::Compute, trainkern::Context, trainkern::EpsilonMode,
    trainkern::Error, trainkern::Executor, trainkern::HashEmbedding, trainkern::HashEmbeddingOptions,
    trainkern::HashRows, trainkern::Index, trainkern::Isa, trainkern::LazyAdam, trainkern::LazyAdamStep,
    trainkern::Matrix, trainkern::MatrixView, trainkern::PoolOptions, trainkern::Pooling, trainkern::SequenceView,
    trainkern::SparseGradient, trainkern::TaskRef, trainkern::VectorView, trainkern::Workspace, trainkern::batch_major,
    trainkern::best_isa, trainkern::gather, trainkern::gather_backward, trainkern::lazy_adam_step,
    trainkern::pooled_lookup, trainkern::pooled_lookup_backward, trainkern::supported, trainkern::time_major;
}

int main() {
  const std::vector<int> ids{1, 1}, offsets{0, 2};
  Matrix<float> table = Matrix<float>::Ones(2, 1), out(1, 1);
  pooled_lookup(table, ids, offsets, out, {Pooling::mean});
  SparseGradient<float> gradient(1);
  pooled_lookup_backward(table, ids, offsets, out, gradient);
  LazyAdam<float> adam(2, 1, AdamOptions{0.5, 0.9, 0.999, 1e-8, 0, BiasCorrection::per_row});
  adam.step(table, gradient);
  HashEmbedding<float> keyed(1, HashEmbeddingOptions{7, 0, 10, 0.5});
  keyed.find_or_insert(1);
  keyed.step(gradient);
  return table(1, 0) < 0.51F && adam.row_counts()[1] == 1 && keyed.export_rows().weights[0] < -0.49F ? 0 : 1;
}
