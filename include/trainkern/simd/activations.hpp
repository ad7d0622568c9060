#pragma once

#include "trainkern/simd/dispatch.hpp"

#define TRAINKERN_DETAIL_KERNEL "trainkern/simd/activations.inl"
#include "trainkern/simd/for_each_isa.inl"
