#pragma once

#include <cmath>

#include "trainkern/core/activation.hpp"
#include "trainkern/simd/lanes.hpp"

#define TRAINKERN_DETAIL_KERNEL "trainkern/simd/activations.inl"
#include "trainkern/simd/for_each_isa.inl"
#define TRAINKERN_DETAIL_KERNEL "trainkern/simd/double_activations.inl"
#include "trainkern/simd/for_each_isa.inl"
