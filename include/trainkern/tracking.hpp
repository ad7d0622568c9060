#pragma once

// Modules, their parameters and the containers that track them. See docs/tracking.md.

#include "trainkern/module/module.hpp"
#include "trainkern/module/parameter.hpp"
#include "trainkern/module/saved.hpp"
#include "trainkern/tracking/flatten.hpp"
#include "trainkern/tracking/tracked.hpp"
#include "trainkern/tracking/tracked_map.hpp"
#include "trainkern/tracking/tracked_set.hpp"
#include "trainkern/tracking/tracked_vector.hpp"
#include "trainkern/tracking/tracker.hpp"
