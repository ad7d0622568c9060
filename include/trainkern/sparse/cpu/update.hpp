#pragma once

// The update of one row under any rule, behind LazyAdam, HashEmbedding and the optimizers.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "trainkern/simd/flush_subnormals.hpp"
#include "trainkern/simd/lanes.hpp"
#include "trainkern/simd/philox.hpp"
#include "trainkern/sparse/cpu/rows.hpp"
#include "trainkern/sparse/rule.hpp"

#define TRAINKERN_DETAIL_KERNEL "trainkern/sparse/rounding.inl"
#include "trainkern/simd/for_each_isa.inl"
#define TRAINKERN_DETAIL_KERNEL "trainkern/sparse/cpu/staged_weights.inl"
#include "trainkern/simd/for_each_isa.inl"
#define TRAINKERN_DETAIL_KERNEL "trainkern/sparse/cpu/update.inl"
#include "trainkern/simd/for_each_isa.inl"
