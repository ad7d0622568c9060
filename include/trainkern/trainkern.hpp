#pragma once

// All that needs only Eigen. checkpoint.hpp, openmp.hpp and mpi.hpp are opt-in.

#include "trainkern/dropout.hpp"
#include "trainkern/layers.hpp"
#include "trainkern/matmul.hpp"
#include "trainkern/rnn.hpp"
#include "trainkern/sparse.hpp"
#include "trainkern/tracking.hpp"
#include "trainkern/version.hpp"
