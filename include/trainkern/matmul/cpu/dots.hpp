#pragma once

#include <algorithm>
#include <span>

#include "trainkern/matmul/cpu/rows.hpp"
#include "trainkern/simd/cache.hpp"
#include "trainkern/simd/lanes.hpp"

#define TRAINKERN_DETAIL_KERNEL "trainkern/matmul/cpu/dots.inl"
#include "trainkern/simd/for_each_isa.inl"
