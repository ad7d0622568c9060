#pragma once

// Intel's matrix unit, AMX: its eight tile registers, the instructions on them, and the way to be allowed to use them.

#include <cstdint>
#include <cstring>

#include "trainkern/core/types.hpp"
#include "trainkern/simd/compiler.hpp"

#if defined(TRAINKERN_DETAIL_X86) && defined(__linux__)
#define TRAINKERN_DETAIL_AMX 1
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace trainkern::detail {

/// A full tile has so many rows, of so many floats or words.
inline constexpr Index tile_side = 16;

/// The shapes of a thread's tiles, as LDTILECFG reads them. Palette 0 means that the unit is not in use.
struct TileConfig {
  std::uint8_t palette, start_row;
  std::uint8_t reserved[14];
  std::uint16_t row_bytes[16];
  std::uint8_t rows[16];

  bool operator==(const TileConfig& other) const { return std::memcmp(this, &other, sizeof other) == 0; }
};
static_assert(sizeof(TileConfig) == 64);

inline constexpr TileConfig full_tiles{.palette = 1,
                                       .start_row = 0,
                                       .reserved = {},
                                       .row_bytes = {64, 64, 64, 64, 64, 64, 64, 64},
                                       .rows = {16, 16, 16, 16, 16, 16, 16, 16}};

/// Gives this thread full tiles, unless it has them, and leaves in `found` what it had.
template <class Tiles>
void set_up_tiles(TileConfig& found) {
  Tiles::store_config(found);
  if (found != full_tiles) Tiles::load_config(full_tiles);
}

/// Restores what set_up_tiles found.
///
/// A thread that keeps its tiles is slower to switch, and keeps its core from sleeping deeply.
template <class Tiles>
void restore_tiles(const TileConfig& found) {
  if (found.palette == 0) return Tiles::release();
  if (found != full_tiles) Tiles::load_config(found);
}

/// What CPUID and XCR0 say of AMX.
struct TileFeatures {
  unsigned leaf7_edx = 0, leaf7_1_eax = 0;
  unsigned palette_ebx = 0, palette_ecx = 0;  // leaf 0x1D, for palette 1
  unsigned unit_ebx = 0;                      // leaf 0x1E
  unsigned saved_state = 0;                   // XCR0

  /// Whether the CPU multiplies full tiles of bf16 and rounds to bf16, and the system saves tiles.
  [[nodiscard]] constexpr bool suffice() const {
    constexpr unsigned amx_bf16_and_tile = 1U << 22 | 1U << 24, avx512_bf16 = 1U << 5;
    constexpr unsigned config_and_data = 1U << 17 | 1U << 18;
    const unsigned tiles = palette_ebx >> 16, row_bytes = palette_ebx & 0xFFFF, rows = palette_ecx & 0xFFFF;
    const unsigned unit_depth = unit_ebx & 0xFF, unit_row_bytes = unit_ebx >> 8 & 0xFFFF;
    const bool has_instructions =
        (leaf7_edx & amx_bf16_and_tile) == amx_bf16_and_tile && (leaf7_1_eax & avx512_bf16) != 0;
    const bool has_shape = tiles >= 8 && row_bytes >= 64 && rows >= 16 && unit_depth >= 16 && unit_row_bytes >= 64;
    return has_instructions && has_shape && (saved_state & config_and_data) == config_and_data;
  }
};

/// Permission changes what the process may do with signal stacks, so it is asked for last.
inline bool can_use_tiles(const TileFeatures& features, bool (*ask_permission)()) {
  return features.suffice() && ask_permission();
}

#if defined(TRAINKERN_DETAIL_AMX)

inline TileFeatures tile_features() {
  TileFeatures features;
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  const bool has_xgetbv = __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_OSXSAVE) != 0;
  if (!has_xgetbv || __get_cpuid_count(0x1E, 0, &eax, &features.unit_ebx, &ecx, &edx) == 0) return features;
  __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &features.leaf7_edx);
  __get_cpuid_count(7, 1, &features.leaf7_1_eax, &ebx, &ecx, &edx);
  __get_cpuid_count(0x1D, 1, &eax, &features.palette_ebx, &features.palette_ecx, &edx);
  asm volatile("xgetbv" : "=a"(features.saved_state), "=d"(edx) : "c"(0));
  return features;
}

/// For all threads of the process, and its forks. Linux refuses before 5.16, and if a signal stack is too small.
inline bool ask_tile_permission() {
  constexpr long request_permission = 0x1023, tile_data = 18;  // ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA
  return syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
}

/// Whether this process can use AMX. Only the first call asks the system.
inline bool has_tiles() {
  static const bool usable = can_use_tiles(tile_features(), ask_tile_permission);
  return usable;
}

/// The instructions, which emulated_bf16.hpp has in software. Strides are in bytes.
///
/// They are assembly, since GCC's intrinsics do not tell the compiler what memory they read. It knows nothing of the
/// tiles, and keeps volatile statements in order.
struct NativeTiles {
  TRAINKERN_DETAIL_INLINE static void load_config(const TileConfig& config) {
    asm volatile("{ldtilecfg (%0)|ldtilecfg [%0]}" : : "r"(&config) : "memory");
  }
  TRAINKERN_DETAIL_INLINE static void store_config(TileConfig& config) {
    config = TileConfig{};  // for the sanitizers, which do not see the instruction write
    asm volatile("{sttilecfg (%0)|sttilecfg [%0]}" : : "r"(&config) : "memory");
  }
  TRAINKERN_DETAIL_INLINE static void release() { asm volatile("tilerelease"); }

  template <int tile>
  TRAINKERN_DETAIL_INLINE static void zero() {
    asm volatile("{tilezero %%tmm%c0|tilezero tmm%c0}" : : "i"(tile));
  }
  template <int tile>
  TRAINKERN_DETAIL_INLINE static void load(const void* from, Index stride) {
    asm volatile("{tileloadd (%0,%1,1), %%tmm%c2|tileloadd tmm%c2, [%0+%1*1]}"
                 :
                 : "r"(from), "r"(stride), "i"(tile)
                 : "memory");
  }
  /// As load, for what will not be read again from the first-level cache.
  template <int tile>
  TRAINKERN_DETAIL_INLINE static void stream(const void* from, Index stride) {
    asm volatile("{tileloaddt1 (%0,%1,1), %%tmm%c2|tileloaddt1 tmm%c2, [%0+%1*1]}"
                 :
                 : "r"(from), "r"(stride), "i"(tile)
                 : "memory");
  }
  template <int tile>
  TRAINKERN_DETAIL_INLINE static void store(void* to, Index stride) {
    asm volatile("{tilestored %%tmm%c2, (%0,%1,1)|tilestored [%0+%1*1], tmm%c2}"
                 :
                 : "r"(to), "r"(stride), "i"(tile)
                 : "memory");
  }
  /// sums += left * right, where the operands are words.
  template <int sums, int left, int right>
  TRAINKERN_DETAIL_INLINE static void multiply() {
    asm volatile("{tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0|tdpbf16ps tmm%c0, tmm%c1, tmm%c2}"
                 :
                 : "i"(sums), "i"(left), "i"(right));
  }
};

#endif

}  // namespace trainkern::detail
