#pragma once

// Losses, activations, norms, dot_interaction and top_k. See docs/losses.md, docs/mlp.md and docs/nn.md.

#include "trainkern/nn/activate.hpp"
#include "trainkern/nn/bias_dropout_add_norm.hpp"
#include "trainkern/nn/binary_cross_entropy.hpp"
#include "trainkern/nn/ctc.hpp"
#include "trainkern/nn/dot_interaction.hpp"
#include "trainkern/nn/linear_cross_entropy.hpp"
#include "trainkern/nn/normalize.hpp"
#include "trainkern/nn/regression.hpp"
#include "trainkern/nn/softmax.hpp"
#include "trainkern/nn/top_k.hpp"
