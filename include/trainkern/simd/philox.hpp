#pragma once

#include <cstdint>

#include "trainkern/core/philox.hpp"
#include "trainkern/simd/dispatch.hpp"

#define TRAINKERN_DETAIL_KERNEL "trainkern/simd/philox.inl"
#include "trainkern/simd/for_each_isa.inl"
