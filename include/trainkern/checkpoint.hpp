#pragma once

// Opt-in: saving and resuming, in safetensors. Link the CMake target trainkern::checkpoint. See docs/checkpoint.md.

#include "trainkern/checkpoint/save_load.hpp"
#include "trainkern/checkpoint/torch.hpp"
#include "trainkern/matmul.hpp"
#include "trainkern/optim/adam.hpp"
#include "trainkern/sparse/lazy_adam.hpp"
#include "trainkern/tracking.hpp"
