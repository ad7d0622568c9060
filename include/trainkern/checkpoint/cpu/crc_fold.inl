// Shortens a message without changing its CRC-32, by exclusive-ors of whole vectors.
//
// x^300 + x^155 + x^117 + x^89 + 1 is a multiple of the CRC's polynomial. Squaring is linear over GF(2), so it stays
// one with x^(bits of a vector) in the place of x. A word can therefore be dropped from the front of a message if it is
// added to the words that lie 145, 183, 211 and 300 further on.

inline constexpr Index crc_words = 300;
inline constexpr Index crc_block_bytes = crc_words * Target::vector_bytes;

constexpr Index crc_block_size(Target /*target*/) { return crc_block_bytes; }

TRAINKERN_DETAIL_INLINE U32 crc_word(const std::byte* words, Index i) {
  return load_bytes<U32>(words + i * Target::vector_bytes);
}

/// For word i of a block: the word `distance` before it, if that has been dropped. Nothing is dropped from the last
/// block.
template <Index distance, Index first, bool last>
TRAINKERN_DETAIL_INLINE U32 dropped_word(const std::byte* ring, Index i) {
  if constexpr (first < distance) return crc_word(ring, i + crc_words - distance);
  return last ? splat(0U) : crc_word(ring, i - distance);
}

/// Words [first, end) of a block, among which no distance starts to reach into the block itself.
template <Index first, Index end, bool last>
TRAINKERN_DETAIL_INLINE void fold_crc_run(std::byte* ring, const std::byte* block) {
  TRAINKERN_DETAIL_UNROLL_BY_4
  for (Index i = first; i < end; ++i) {
    const U32 added = dropped_word<145, first, last>(ring, i) ^ dropped_word<183, first, last>(ring, i) ^
                      dropped_word<211, first, last>(ring, i) ^ crc_word(ring, i);
    store_bytes(ring + i * Target::vector_bytes, crc_word(block, i) ^ added);
  }
}

/// `ring` holds the block before, and is replaced by this one.
template <bool last>
void fold_crc_block(std::byte* ring, const std::byte* block) {
  fold_crc_run<0, 145, last>(ring, block);
  fold_crc_run<145, 183, last>(ring, block);
  fold_crc_run<183, 211, last>(ring, block);
  fold_crc_run<211, crc_words, last>(ring, block);
}

/// Writes less than two blocks to `rest`, and returns their size. Their CRC from the state zero is that of the message
/// from `state`. The message has at least two blocks.
template <class = void>  // so that only a program with checkpoints compiles it
Index fold_crc(Target /*target*/, std::uint32_t state, const std::byte* message, Index size, std::byte* rest) {
  // A state is added to the first four bytes, as the first word of a block before would be.
  std::fill_n(rest, crc_block_bytes, std::byte{0});
  std::memcpy(rest, &state, sizeof state);
  for (; size >= 2 * crc_block_bytes; size -= crc_block_bytes, message += crc_block_bytes)
    fold_crc_block<false>(rest, message);
  fold_crc_block<true>(rest, message);
  std::copy(message + crc_block_bytes, message + size, rest + crc_block_bytes);
  return size;
}
