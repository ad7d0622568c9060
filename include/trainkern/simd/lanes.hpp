#pragma once

#include "trainkern/simd/dispatch.hpp"

#define TRAINKERN_DETAIL_KERNEL "trainkern/simd/lanes.inl"
#include "trainkern/simd/for_each_isa.inl"
