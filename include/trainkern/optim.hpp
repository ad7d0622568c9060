#pragma once

// Optimizers over a Module, clipping, schedules and the check of gradients. See docs/optim.md.

#include "trainkern/optim/check_gradients.hpp"
#include "trainkern/optim/gradients.hpp"
#include "trainkern/optim/module_optimizer.hpp"
#include "trainkern/optim/schedules.hpp"
