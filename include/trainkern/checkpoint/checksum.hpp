#pragma once

#include <string>

#include "trainkern/checkpoint/cpu/crc32.hpp"
#include "trainkern/checkpoint/header.hpp"

namespace trainkern::detail {

/// Covers the metadata and each tensor's name, type, shape and data_crc(tensor), but not where they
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
    crc.add_field(data_crc(tensor).hex());
  }
  return crc.hex();
}

}  // namespace trainkern::detail
