#pragma once

// Opt-in: tables larger than one machine. Link the CMake target trainkern::mpi, and for checkpoints
// trainkern::checkpoint too. The caller starts MPI and owns the communicator. To use threads, start it with
// MPI_Init_thread and MPI_THREAD_FUNNELED. See docs/mpi.md.

#include "trainkern/mpi/data_parallel.hpp"
#include "trainkern/mpi/sharded_embedding.hpp"

#if __has_include(<nlohmann/json.hpp>)
#include "trainkern/mpi/sharded_checkpoint.hpp"
#endif
