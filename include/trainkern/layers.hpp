#pragma once

// Modules over the kernels. See docs/layers.md, docs/sparse.md and docs/nn.md.

#include "trainkern/layers/embedding/embedding.hpp"
#include "trainkern/layers/embedding/embedding_bags_layer.hpp"
#include "trainkern/layers/embedding/hash_embedding_layer.hpp"
#include "trainkern/layers/initializers.hpp"
#include "trainkern/layers/nn/layer_norm.hpp"
#include "trainkern/layers/nn/linear.hpp"
#include "trainkern/layers/nn/mlp.hpp"
#include "trainkern/layers/nn/residual_dropout.hpp"
#include "trainkern/layers/nn/softmax_head.hpp"
#include "trainkern/layers/recurrent/bidirectional.hpp"
#include "trainkern/layers/recurrent/named_cells.hpp"
#include "trainkern/layers/recurrent/recurrent.hpp"
#include "trainkern/layers/recurrent/stacked.hpp"
