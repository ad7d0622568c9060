#pragma once

// Modules over the kernels, and Adam over a Module. See docs/layers.md.

#include "trainkern/layers/embedding/embedding.hpp"
#include "trainkern/layers/embedding/embedding_bags_layer.hpp"
#include "trainkern/layers/embedding/hash_embedding_layer.hpp"
#include "trainkern/layers/initializers.hpp"
#include "trainkern/layers/recurrent/bidirectional.hpp"
#include "trainkern/layers/recurrent/recurrent.hpp"
#include "trainkern/layers/recurrent/stacked.hpp"
#include "trainkern/matmul.hpp"
#include "trainkern/optim/adam.hpp"
#include "trainkern/optim/gradients.hpp"
#include "trainkern/rnn.hpp"
#include "trainkern/sparse.hpp"
#include "trainkern/tracking.hpp"
