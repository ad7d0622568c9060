#pragma once

#include "trainkern/checkpoint/save_load.hpp"
#include "trainkern/checkpoint/torch.hpp"
#include "trainkern/tracking.hpp"
