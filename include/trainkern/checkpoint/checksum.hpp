#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "trainkern/checkpoint/header.hpp"

namespace trainkern::detail {

/// The CRC-32 of zlib, which notices every change that lies within four bytes.
class Crc32 {
 public:
  void add(const void* data, Index size) {
    static const Tables tables = make_tables();
    const auto* bytes = static_cast<const std::uint8_t*>(data);
    std::uint32_t state = state_;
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
    state_ = state;
  }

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
  static constexpr std::size_t stride = 16;
  /// tables[k][b] is what byte b adds to the state when k more bytes follow it.
  using Tables = std::array<std::array<std::uint32_t, 256>, stride>;

  static Tables make_tables() {
    Tables tables{};
    for (std::uint32_t byte = 0; byte < 256; ++byte) {
      std::uint32_t state = byte;
      for (auto& table : tables) {
        for (int bit = 0; bit < 8; ++bit) state = (state >> 1) ^ ((state & 1) * 0xEDB88320);
        table[byte] = state;
      }
    }
    return tables;
  }

  std::uint32_t state_ = 0xFFFFFFFF;
};

/// Covers the metadata and each tensor's name, type, shape and data_crc(name, tensor), but not where they
/// lie, so a file that another program has only rearranged keeps its checksum.
template <class DataCrc>
std::string file_checksum(const Header& header, DataCrc data_crc) {
  Crc32 crc;
  for (const auto& [key, value] : header.metadata) {
    if (key == checksum_key) continue;
    crc.add_field(key);
    crc.add_field(value);
  }
  for (const auto& [name, tensor] : header.tensors) {
    crc.add_field(name);
    crc.add_field(info_of(tensor.dtype).name);
    for (const Index size : tensor.shape) crc.add_field(std::to_string(size));
    crc.add_field(data_crc(name, tensor).hex());
  }
  return crc.hex();
}

}  // namespace trainkern::detail
