#pragma once

#include "trainkern/tracking/flatten.hpp"
#include "trainkern/tracking/module.hpp"
#include "trainkern/tracking/parameter.hpp"
#include "trainkern/tracking/saved.hpp"
#include "trainkern/tracking/tracked.hpp"
#include "trainkern/tracking/tracked_map.hpp"
#include "trainkern/tracking/tracked_set.hpp"
#include "trainkern/tracking/tracked_vector.hpp"
#include "trainkern/tracking/tracker.hpp"
