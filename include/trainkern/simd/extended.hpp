#pragma once

#include <numbers>

#include "trainkern/simd/activations.hpp"

#define TRAINKERN_DETAIL_KERNEL "trainkern/simd/extended.inl"
#include "trainkern/simd/for_each_isa.inl"
