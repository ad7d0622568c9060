#pragma once

// The rest of a training step: losses, norms, top_k, and the layers over them. See docs/nn.md.
//
// No other header includes this one, since many programs have a Linear or a LayerNorm of their own.

#include "trainkern/dropout.hpp"
#include "trainkern/layers.hpp"
#include "trainkern/layers/nn/layer_norm.hpp"
#include "trainkern/layers/nn/linear.hpp"
#include "trainkern/layers/nn/residual_dropout.hpp"
#include "trainkern/layers/nn/softmax_head.hpp"
#include "trainkern/matmul/packed_matrix.hpp"
#include "trainkern/nn/bias_dropout_add_norm.hpp"
#include "trainkern/nn/binary_cross_entropy.hpp"
#include "trainkern/nn/linear_cross_entropy.hpp"
#include "trainkern/nn/normalize.hpp"
#include "trainkern/nn/softmax.hpp"
#include "trainkern/nn/top_k.hpp"
