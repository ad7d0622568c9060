// Shortens a message without changing its CRC-32, by exclusive-ors of whole vectors.
//
// x^300 + x^155 + x^117 + x^89 + 1 is a multiple of the CRC's polynomial. Squaring is linear over GF(2), so it stays
// one with x^(bits of a vector) in the place of x. A word can therefore be dropped from the front of a message if it is
// added to the words that lie 145, 183, 211 and 300 further on.

/// The words of one block, and so of what is left of any message.
inline constexpr Index crc_words = 300;
inline constexpr Index crc_block_bytes = crc_words * Target::vector_bytes;

constexpr Index crc_block_size(Target /*target*/) { return crc_block_bytes; }

TRAINKERN_DETAIL_INLINE U32 crc_word(const std::byte* words, Index i) {
  return load_bytes<U32>(words + i * Target::vector_bytes);
}

/// `ring` holds the block before, and is replaced by this one. Nothing is dropped from the last block, so there only
/// the words of the block before are added.
template <bool last>
TRAINKERN_DETAIL_INLINE void fold_crc_block(std::byte* ring, const std::byte* block) {
  constexpr std::array<Index, 5> edges{0, 145, 183, 211, crc_words};
  TRAINKERN_DETAIL_UNROLL
  for (std::size_t run = 0; run < 4; ++run) {
    TRAINKERN_DETAIL_UNROLL_BY_4
    for (Index i = edges[run]; i < edges[run + 1]; ++i) {
      U32 sum = crc_word(block, i) ^ crc_word(ring, i);
      TRAINKERN_DETAIL_UNROLL
      for (std::size_t tap = 1; tap < 4; ++tap) {
        const bool in_block_before = run < tap;
        if (in_block_before) sum = sum ^ crc_word(ring, i + crc_words - edges[tap]);
        if (!in_block_before && !last) sum = sum ^ crc_word(ring, i - edges[tap]);
      }
      store_bytes(ring + i * Target::vector_bytes, sum);
    }
  }
}

/// Writes one block to `rest` whose CRC is that of the message, which has more than one block. Both CRCs start from
/// the state zero.
template <class = void>  // so that only a program with checkpoints compiles it
void fold_crc(Target /*target*/, const std::byte* message, Index size, std::byte* rest) {
  // Zeros before a message change nothing, so they fill up its first block.
  const Index lead = size % crc_block_bytes;
  alignas(cache_line) std::byte first_block[crc_block_bytes];
  std::fill_n(first_block, crc_block_bytes - lead, std::byte{0});
  std::copy_n(message, lead, first_block + (crc_block_bytes - lead));
  std::fill_n(rest, crc_block_bytes, std::byte{0});

  const std::byte* const last_block = message + size - crc_block_bytes;
  const std::byte* block = first_block;
  for (const std::byte* next = message + lead; next <= last_block; next += crc_block_bytes) {
    fold_crc_block<false>(rest, block);
    block = next;
  }
  fold_crc_block<true>(rest, last_block);
}
