#pragma once

// Modules over the kernels, and Adam over a Module. See docs/layers.md.

#include "trainkern/layers/bidirectional.hpp"
#include "trainkern/layers/embedding.hpp"
#include "trainkern/layers/hash_embedding_layer.hpp"
#include "trainkern/layers/initializers.hpp"
#include "trainkern/layers/recurrent.hpp"
#include "trainkern/layers/stacked.hpp"
#include "trainkern/optim/adam.hpp"
#include "trainkern/optim/gradients.hpp"
