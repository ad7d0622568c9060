#pragma once

// Optimizers over a Module, clipping and schedules. See docs/optim.md.
//
// No other header includes this one, since many programs have an Sgd or a schedule of their own.

#include "trainkern/optim/adam.hpp"
#include "trainkern/optim/check_gradients.hpp"
#include "trainkern/optim/clip_by_value.hpp"
#include "trainkern/optim/gradients.hpp"
#include "trainkern/optim/lazy_optimizer.hpp"
#include "trainkern/optim/rowwise_adagrad.hpp"
#include "trainkern/optim/schedules.hpp"
#include "trainkern/optim/sgd.hpp"
#include "trainkern/tracking.hpp"
