#pragma once

// The update of one row under any rule, for dense weights and tables alike.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "trainkern/rules/rule.hpp"
#include "trainkern/simd/flush_subnormals.hpp"
#include "trainkern/simd/lanes.hpp"
#include "trainkern/simd/philox.hpp"
#include "trainkern/simd/rows.hpp"

#define TRAINKERN_DETAIL_KERNEL "trainkern/rules/rounding.inl"
#include "trainkern/simd/for_each_isa.inl"
#define TRAINKERN_DETAIL_KERNEL "trainkern/rules/cpu/staged_weights.inl"
#include "trainkern/simd/for_each_isa.inl"
#define TRAINKERN_DETAIL_KERNEL "trainkern/rules/cpu/update.inl"
#include "trainkern/simd/for_each_isa.inl"
