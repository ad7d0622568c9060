#pragma once

// Text that the model writes.

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "common/random.hpp"
#include "model.hpp"

namespace language_model {

/// Draws each token from the model's prediction, and feeds it back in.
inline std::string sample_text(Model& model, const Corpus& corpus, std::size_t length, std::uint64_t seed) {
  constexpr float temperature = 0.7F;  // below 1, likely tokens get likelier
  example::Random random(seed);
  model.reset_state();
  std::string text;
  for (Token token = corpus.tokens().front(); text.size() < length;) {
    corpus.append(token, text);
    auto weights = model.predict(token).row(0).array();
    weights = ((weights - weights.maxCoeff()) / temperature).exp();
    double left = random.unit() * weights.sum();
    for (token = 0; token + 1 < weights.size(); ++token) {
      left -= weights[token];
      if (left < 0) break;
    }
  }
  return text;
}

/// The bytes of the UTF-8 character that text starts with; 0 if it is broken or would control the terminal.
inline std::size_t printable_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  const auto length = static_cast<std::size_t>(std::countl_one(lead));
  if (length == 0) return (lead >= ' ' && lead < 0x7F) || lead == '\n' || lead == '\t' ? 1 : 0;
  if (length == 1 || length > 4 || length > text.size()) return 0;
  std::uint32_t code = lead & (0x7FU >> length);
  for (const char byte : text.substr(1, length - 1)) {
    if ((byte & 0xC0) != 0x80) return 0;
    code = code << 6 | (static_cast<unsigned char>(byte) & 0x3FU);
  }
  constexpr std::array<std::uint32_t, 5> least{0, 0, 0xA0, 0x800, 0x10000};
  return code >= least[length] && code <= 0x10FFFF && (code < 0xD800 || code > 0xDFFF) ? length : 0;
}

/// The model may write any bytes. Those that cannot be shown become question marks.
inline std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const std::size_t length = printable_length(text);
    if (text.front() != '\r') shown += length > 0 ? text.substr(0, length) : "?";
    text.remove_prefix(length > 0 ? length : 1);
  }
  return shown;
}

}  // namespace language_model
