#pragma once

// All that needs no dependency beyond Eigen. Checkpoints, OpenMP, MPI and CUDA have headers of their own.

#include "trainkern/dlpack.hpp"
#include "trainkern/dropout.hpp"
#include "trainkern/layers.hpp"
#include "trainkern/matmul.hpp"
#include "trainkern/nn.hpp"
#include "trainkern/optim.hpp"
#include "trainkern/rnn.hpp"
#include "trainkern/sparse.hpp"
#include "trainkern/threads.hpp"
#include "trainkern/tracking.hpp"
#include "trainkern/version.hpp"
