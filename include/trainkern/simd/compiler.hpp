#pragma once

// The pragmas that kernels need. An unknown compiler does without.

#include "trainkern/core/compiler.hpp"
#include "trainkern/core/isa.hpp"

#define TRAINKERN_DETAIL_PRAGMA(text) _Pragma(#text)

// nvcc warns that it does not know GCC's pragmas, and then hands them on to the host's compiler.
#if defined(__NVCC__)
#pragma nv_diag_suppress 1675
#endif

#if defined(__GNUC__)
// -O2 unrolls too little for an array of vectors to stay in registers.
#define TRAINKERN_DETAIL_UNROLL TRAINKERN_DETAIL_PRAGMA(GCC unroll 32)
#define TRAINKERN_DETAIL_UNROLL_BY_4 TRAINKERN_DETAIL_PRAGMA(GCC unroll 4)
#define TRAINKERN_DETAIL_NO_UNROLL TRAINKERN_DETAIL_PRAGMA(GCC unroll 1)
#else
#define TRAINKERN_DETAIL_UNROLL
#define TRAINKERN_DETAIL_UNROLL_BY_4
#define TRAINKERN_DETAIL_NO_UNROLL
#endif

// On Windows GCC aligns the stack to 16 bytes alone, and yet moves wider temporaries as if they were aligned (its bug
// 54412). These assembler macros make every such move an unaligned one, which is as fast on aligned data.
#if defined(_WIN64) && defined(TRAINKERN_DETAIL_X86) && !defined(__clang__)
asm(R"(
.ifndef trainkern_unaligned_moves
.set trainkern_unaligned_moves, 1
.irp type, ps, pd
.macro vmova\type operands:vararg
vmovu\type \operands
.endm
.endr
.irp width, , 32, 64
.macro vmovdqa\width operands:vararg
vmovdqu\width \operands
.endm
.endr
.endif
)");
#endif

// Functions between these two are compiled with the named x86 features, whatever the command line says.
#if defined(__clang__)
#define TRAINKERN_DETAIL_BEGIN_TARGET(features) \
  TRAINKERN_DETAIL_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define TRAINKERN_DETAIL_END_TARGET TRAINKERN_DETAIL_PRAGMA(clang attribute pop)
#else
#define TRAINKERN_DETAIL_BEGIN_TARGET(features) \
  TRAINKERN_DETAIL_PRAGMA(GCC push_options) TRAINKERN_DETAIL_PRAGMA(GCC target(features))
#define TRAINKERN_DETAIL_END_TARGET TRAINKERN_DETAIL_PRAGMA(GCC pop_options)
#endif
