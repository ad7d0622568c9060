#pragma once

// Software twins of AVX-512 BF16 and of AMX, after the pseudocode and the lists of faults in Intel's manual.

#include <cfenv>
#include <cstddef>
#include <cstring>
#include <utility>

#include "trainkern/simd/amx.hpp"
#include "trainkern/simd/bf16.hpp"
#include "trainkern/simd/flush_subnormals.hpp"

#define TRAINKERN_DETAIL_KERNEL "trainkern/simd/emulated_bf16.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

/// While it lives, this thread computes as those instructions do in any mode: to nearest, and without subnormals.
class Bf16Mode {
 public:
  Bf16Mode() { std::fesetround(FE_TONEAREST); }
  ~Bf16Mode() {
    std::fesetround(rounding_);
    set_float_mode(mode_);
  }
  Bf16Mode(const Bf16Mode&) = delete;
  Bf16Mode& operator=(const Bf16Mode&) = delete;

 private:
  int rounding_ = std::fegetround();
  FloatMode mode_ = float_mode();  // on x86 the two are different registers, which need not agree
  FlushSubnormals flush_;
};

/// NativeTiles in software, with registers for each thread. Where the CPU would fault, it throws Error.
class EmulatedTiles {
 public:
  static void load_config(const TileConfig& config) {
    if (config.palette == 0) return release();
    if (config.palette > 1) fail("ldtilecfg", "there is no palette ", int{config.palette});
    for (const std::uint8_t byte : config.reserved) {
      if (byte != 0) fail("ldtilecfg", "a reserved byte is set");
    }
    for (int tile = 0; tile < 16; ++tile) {
      const int rows = config.rows[tile], bytes = config.row_bytes[tile];
      const bool unused = rows == 0 && bytes == 0;
      const bool fits = tile < 8 && rows > 0 && rows <= tile_side && bytes > 0 && bytes <= 64;
      if (!unused && !fits) fail("ldtilecfg", "tile ", tile, " cannot have ", rows, " rows of ", bytes, " bytes");
    }
    release();
    unit().config = config;
    ++unit().configurations;
  }
  static void store_config(TileConfig& config) { config = unit().config; }
  static void release() {
    unit().config = TileConfig{};
    std::memset(unit().tiles, 0, sizeof unit().tiles);
  }

  template <int tile>
  static void zero() {
    shape_of("tilezero", tile);
    std::memset(unit().tiles[tile], 0, sizeof(Tile));
    unit().config.start_row = 0;
  }

  template <int tile>
  static void load(const void* from, Index stride) {
    const Shape shape = shape_to_move("tileloadd", tile);
    for (Index r = std::exchange(unit().config.start_row, 0); r < shape.rows; ++r)
      std::memcpy(unit().tiles[tile][r], static_cast<const std::byte*>(from) + r * stride, shape.bytes);
  }
  template <int tile>
  static void stream(const void* from, Index stride) {
    load<tile>(from, stride);
  }

  template <int tile>
  static void store(void* to, Index stride) {
    const Shape shape = shape_to_move("tilestored", tile);
    for (Index r = std::exchange(unit().config.start_row, 0); r < shape.rows; ++r)
      std::memcpy(static_cast<std::byte*>(to) + r * stride, unit().tiles[tile][r], shape.bytes);
  }

  template <int sums, int left, int right>
  static void multiply() {
    if (sums == left || sums == right || left == right) fail("tdpbf16ps", "a tile is named twice");
    const Shape c = shape_in_words("tdpbf16ps", sums), a = shape_in_words("tdpbf16ps", left);
    const Shape b = shape_in_words("tdpbf16ps", right);
    if (c.rows != a.rows || c.bytes != b.bytes || a.words() != b.rows) fail("tdpbf16ps", "the shapes do not match");
    const Bf16Mode mode;
    add_products(unit().tiles[sums], unit().tiles[left], unit().tiles[right], c, b.rows);
    unit().config.start_row = 0;
  }

  /// How often this thread has loaded a configuration, which takes a real unit hundreds of cycles.
  static Index configurations() { return unit().configurations; }

 private:
  using Tile = float[tile_side][tile_side];

  /// What lies outside a tile's shape stays zero.
  struct Unit {
    TileConfig config;
    Tile tiles[8];
    Index configurations;
  };

  struct Shape {
    Index rows;
    std::size_t bytes;

    [[nodiscard]] Index words() const { return static_cast<Index>(bytes / 4); }
  };

  static Unit& unit() {
    thread_local Unit own{};
    return own;
  }

  static Shape shape_of(const char* instruction, int tile) {
    const TileConfig& config = unit().config;
    if (config.palette == 0) fail(instruction, "this thread has not configured its tiles");
    if (config.rows[tile] == 0) fail(instruction, "tile ", tile, " is not configured");
    return {.rows = config.rows[tile], .bytes = config.row_bytes[tile]};
  }

  static Shape shape_in_words(const char* instruction, int tile) {
    const Shape shape = shape_of(instruction, tile);
    if (shape.bytes % 4 != 0) fail(instruction, "the rows of tile ", tile, " are not whole words");
    return shape;
  }

  static Shape shape_to_move(const char* instruction, int tile) {
    const Shape shape = shape_in_words(instruction, tile);
    if (unit().config.start_row >= shape.rows) fail(instruction, "the start row lies past tile ", tile);
    return shape;
  }

  /// The first and the second terms have a sum each. Those are added to each other, and then to the tile.
  TRAINKERN_DETAIL_NOINLINE static void add_products(Tile& sums, const Tile& left, const Tile& right, Shape shape,
                                                     Index depth) {
    using portable::F32, portable::first_terms, portable::second_terms;
    constexpr Index lanes = portable::lanes<float>;
    for (Index r = 0; r < shape.rows; ++r) {
      float row[tile_side];
      for (Index c = 0; c < tile_side; c += lanes) {
        F32 first = portable::splat(0.0F), second = first;
        for (Index k = 0; k < depth; ++k) {
          std::uint32_t word = 0;
          std::memcpy(&word, &left[r][k], sizeof word);
          const F32 a = portable::as<F32>(portable::splat(word)), b = portable::load(right[k] + c);
          first = portable::mul_add(first_terms(a), first_terms(b), first);
          second = portable::mul_add(second_terms(a), second_terms(b), second);
        }
        portable::store(row + c, portable::load(sums[r] + c) + (first + second));
      }
      std::memcpy(sums[r], row, shape.bytes);
    }
  }
};

}  // namespace trainkern::detail
