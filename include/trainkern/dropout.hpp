#pragma once

// Keys, masks and fused bias-dropout-add. See docs/dropout.md.

#include "trainkern/core/seed_generator.hpp"
#include "trainkern/dropout/bias_dropout_add.hpp"
#include "trainkern/dropout/mask.hpp"
#include "trainkern/dropout/options.hpp"
