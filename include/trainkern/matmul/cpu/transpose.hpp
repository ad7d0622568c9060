#pragma once

#include <algorithm>

#include "trainkern/matmul/cpu/rows.hpp"
#include "trainkern/simd/lanes.hpp"

#define TRAINKERN_DETAIL_KERNEL "trainkern/matmul/cpu/transpose.inl"
#include "trainkern/simd/for_each_isa.inl"
