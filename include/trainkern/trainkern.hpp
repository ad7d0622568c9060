#pragma once

// The kernels, the layers and tracking. The other headers are opt-in, for what they depend on or for their common
// names.

#include "trainkern/dropout.hpp"
#include "trainkern/layers.hpp"
#include "trainkern/matmul.hpp"
#include "trainkern/rnn.hpp"
#include "trainkern/sparse.hpp"
#include "trainkern/tracking.hpp"
#include "trainkern/version.hpp"
