#pragma once

// Opt-in: tables larger than one machine. Link the CMake target trainkern::mpi, and for checkpoints
// trainkern::checkpoint too. The caller owns MPI_Init and the communicator. See docs/mpi.md.

#include "trainkern/mpi/data_parallel.hpp"
#include "trainkern/mpi/sharded_embedding.hpp"

#if __has_include(<nlohmann/json.hpp>)
#include "trainkern/mpi/sharded_checkpoint.hpp"
#endif
