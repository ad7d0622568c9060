#pragma once

#include <cmath>
#include <limits>

#include "trainkern/simd/activations.hpp"

#define TRAINKERN_DETAIL_KERNEL "trainkern/simd/exp_log.inl"
#include "trainkern/simd/for_each_isa.inl"
