#include <trainkern/cuda.hpp>

// All that the header gave in trainkern::cuda.
namespace given {
using trainkern::cuda::batch_major, trainkern::cuda::bias_dropout_add, trainkern::cuda::bias_dropout_add_backward,
    trainkern::cuda::bias_dropout_add_norm, trainkern::cuda::bias_dropout_add_norm_backward,
    trainkern::cuda::clip_grad_norm, trainkern::cuda::Context, trainkern::cuda::copy,
    trainkern::cuda::CrossEntropyOptions, trainkern::cuda::DenseAdam, trainkern::cuda::download,
    trainkern::cuda::download_state, trainkern::cuda::dropout, trainkern::cuda::dropout_add,
    trainkern::cuda::DropoutMask, trainkern::cuda::gather, trainkern::cuda::gather_backward,
    trainkern::cuda::GradientRef, trainkern::cuda::GruCell, trainkern::cuda::KeyOffset, trainkern::cuda::LazyAdam,
    trainkern::cuda::LazyOptimizer, trainkern::cuda::LstmCell, trainkern::cuda::matmul, trainkern::cuda::MatmulOptions,
    trainkern::cuda::Matrix, trainkern::cuda::MatrixView, trainkern::cuda::NormOptions, trainkern::cuda::pooled_lookup,
    trainkern::cuda::pooled_lookup_backward, trainkern::cuda::PoolOptions, trainkern::cuda::RnnBackward,
    trainkern::cuda::RnnForward, trainkern::cuda::RnnMaskCache, trainkern::cuda::RnnTape, trainkern::cuda::RnnWeights,
    trainkern::cuda::SequenceView, trainkern::cuda::softmax_cross_entropy, trainkern::cuda::SparseGradient,
    trainkern::cuda::synchronize, trainkern::cuda::time_major, trainkern::cuda::upload, trainkern::cuda::upload_state,
    trainkern::cuda::Vector, trainkern::cuda::VectorView, trainkern::cuda::Workspace, trainkern::cuda::zero;
}

namespace tk = trainkern;

int main() {
  tk::Matrix<float> values{{1, 2}};
  const tk::cuda::Matrix<float> x(1, 2);
  tk::cuda::Workspace workspace;
  const tk::cuda::Context context{{}, &workspace, nullptr, false};
  tk::cuda::upload(values, x, context);
  tk::cuda::dropout_add(x, x, x, {}, context);
  tk::cuda::download(x, values, context);
  return values(0, 1) == 4 ? 0 : 1;
}
