#pragma once

// Text in a checkpoint, as a vector of bytes.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "trainkern/module/state/reader.hpp"
#include "trainkern/module/state/writer.hpp"

namespace trainkern::detail {

inline void write_text(const StateWriter& writer, std::string_view name, const std::string& text) {
  writer.write_rows<std::uint8_t>(name, {std::ssize(text)}, [text](Index first, Index count, std::uint8_t* out) {
    std::copy_n(text.begin() + first, count, out);
  });
}

/// Read now, not at the commit. It is empty if the file lacks it.
inline std::string read_text(const StateReader& reader, std::string_view name) {
  const auto stored = reader.find<std::uint8_t>(name, {any_size});
  if (!stored) return {};
  std::string text(static_cast<std::size_t>(stored->rows()), '\0');
  stored->read_rows(0, stored->rows(), reinterpret_cast<std::uint8_t*>(text.data()));
  return text;
}

}  // namespace trainkern::detail
