// The host's trainer through nvcc, beside the headers for the GPU and for OpenMP. It runs without a GPU.

#include <trainkern/cuda.hpp>
#include <trainkern/openmp.hpp>

#include "../main.cpp"

/// It is only linked.
void drop_on_the_device(trainkern::cuda::MatrixView<float> x) {
  trainkern::cuda::dropout(x, x, {.rate = 0.5, .key = {1, 0}});
}
