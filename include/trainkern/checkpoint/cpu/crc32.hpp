#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>

#include "trainkern/simd/cache.hpp"
#include "trainkern/simd/dispatch.hpp"

#define TRAINKERN_DETAIL_KERNEL "trainkern/checkpoint/cpu/crc_fold.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

/// A message whose size is a multiple of this is the quickest to fold, on any instruction set.
inline constexpr Index crc_widest_block_bytes = portable::crc_words * cache_line;

/// The CRC-32 of zlib, which notices every change that lies within four bytes.
class Crc32 {
 public:
  /// A long message is folded into a short one with vectors, first of `isa` and then narrow ones.
  template <class = void>  // so that it can be compiled once for many programs
  void add(const void* data, Index size, Isa isa = best_isa()) {
    const auto* bytes = static_cast<const std::byte*>(data);
    alignas(cache_line) std::array<std::byte, 2 * crc_widest_block_bytes> wide_rest;
    alignas(cache_line) std::array<std::byte, 2 * portable::crc_block_bytes> narrow_rest;
    const auto fold = [&](auto target, std::byte* rest) {
      if (size < 2 * crc_block_size(target)) return;
      size = fold_crc(target, std::exchange(state_, 0), bytes, size, rest);
      bytes = rest;
    };
    dispatch(isa, [&](auto target) { fold(target, wide_rest.data()); });
    fold(portable::Target{}, narrow_rest.data());
    state_ = by_table(state_, bytes, size);
  }

  bool operator==(const Crc32&) const = default;

  /// The text, and a zero byte that ends it.
  void add_field(std::string_view text) {
    add(text.data(), std::ssize(text));
    add("", 1);
  }

  /// Eight lower-case digits.
  [[nodiscard]] std::string hex() const {
    std::string digits;
    for (int shift = 28; shift >= 0; shift -= 4) digits += "0123456789abcdef"[(~state_ >> shift) & 0xF];
    return digits;
  }

 private:
  static constexpr std::uint32_t polynomial = 0xEDB88320;  // the highest bit is that of x^0
  static constexpr std::size_t stride = 16;
  /// tables[k][b] is what byte b adds to the state when k more bytes follow it.
  using Tables = std::array<std::array<std::uint32_t, 256>, stride>;

  static std::uint32_t by_table(std::uint32_t state, const void* data, Index size) {
    static const Tables tables = make_tables();
    const auto* bytes = static_cast<const std::uint8_t*>(data);
    for (; size >= Index{stride}; size -= Index{stride}, bytes += stride) {
      std::uint32_t next = 0;
      // The bytes that do not wait for the state come first.
#pragma GCC unroll 16
      for (std::size_t i = 4; i < stride; ++i) next ^= tables[stride - 1 - i][bytes[i]];
#pragma GCC unroll 4
      for (std::size_t i = 0; i < 4; ++i) next ^= tables[stride - 1 - i][(bytes[i] ^ (state >> 8 * i)) & 0xFF];
      state = next;
    }
    for (; size > 0; --size, ++bytes) state = tables[0][(*bytes ^ state) & 0xFF] ^ (state >> 8);
    return state;
  }

  static Tables make_tables() {
    Tables tables{};
    for (std::uint32_t byte = 0; byte < 256; ++byte) {
      std::uint32_t state = byte;
      for (auto& table : tables) {
        for (int bit = 0; bit < 8; ++bit) state = (state >> 1) ^ ((state & 1) * polynomial);
        table[byte] = state;
      }
    }
    return tables;
  }

  std::uint32_t state_ = 0xFFFFFFFF;
};

}  // namespace trainkern::detail
