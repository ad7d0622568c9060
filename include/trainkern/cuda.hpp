#pragma once

// The kernels on an NVIDIA GPU, in trainkern::cuda, for .cu files. See docs/cuda.md.
//
// No other header includes this one. Only a program that calls matmul or a cell needs to link cuBLAS.

#include "trainkern/core/cuda/arrays.hpp"
#include "trainkern/dropout/cuda/bias_dropout_add.hpp"
#include "trainkern/dropout/cuda/mask.hpp"
#include "trainkern/matmul/cuda/matmul.hpp"
#include "trainkern/nn/cuda/bias_dropout_add_norm.hpp"
#include "trainkern/nn/cuda/softmax.hpp"
#include "trainkern/optim/cuda/dense_adam.hpp"
#include "trainkern/optim/cuda/gradients.hpp"
#include "trainkern/optim/cuda/state.hpp"
#include "trainkern/rnn/cuda/gru.hpp"
#include "trainkern/rnn/cuda/lstm.hpp"
#include "trainkern/rnn/cuda/mask_cache.hpp"
#include "trainkern/sparse/cuda/embedding_bags.hpp"
#include "trainkern/sparse/cuda/lazy_optimizer.hpp"
#include "trainkern/sparse/cuda/lookup.hpp"
