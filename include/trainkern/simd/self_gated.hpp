#pragma once

#include "trainkern/simd/activations.hpp"

#define TRAINKERN_DETAIL_KERNEL "trainkern/simd/self_gated.inl"
#include "trainkern/simd/for_each_isa.inl"
