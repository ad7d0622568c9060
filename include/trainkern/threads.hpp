#pragma once

// A pool of threads for the kernels, which needs no OpenMP. See docs/core.md.

#include "trainkern/core/thread_pool.hpp"
