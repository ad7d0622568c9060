#pragma once

// Opt-in: saving and resuming, in safetensors. Link the CMake target trainkern::checkpoint. See docs/checkpoint.md.

#include "trainkern/checkpoint/save_load.hpp"
#include "trainkern/checkpoint/torch.hpp"
