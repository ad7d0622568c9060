// Philox4x32-10, many blocks at once.

/// Draws the 16-bit values of one seed and stream: value i is half i % 2 of word i % 8 / 2 of block i / 8.
///
/// Each 32-bit word lives in the low half of a 64-bit lane, where the CPU's widening multiply wants it. The
/// high halves hold leftovers that nothing reads.
class PhiloxBatch {
  static constexpr std::size_t blocks_per_vector = Target::vector_bytes / 8;
  static constexpr std::size_t chains = 4;  // independent vectors, to hide the multiply's latency

 public:
  /// The values of one call of draw.
  static constexpr Index size = static_cast<Index>(8 * blocks_per_vector * chains);

  PhiloxBatch(std::uint64_t seed, std::uint64_t stream) : stream_(stream) {
    for (int round = 0; round < philox_rounds; ++round) {
      const auto key = philox_round_key(seed, round);
      keys_[round][0] = splat(std::uint64_t{key[0]});
      keys_[round][1] = splat(std::uint64_t{key[1]});
    }
    // Even lanes take the first half of the blocks, so that pair_firsts and pair_seconds put them in order.
    std::uint64_t order[blocks_per_vector];
    for (std::size_t lane = 0; lane < blocks_per_vector; ++lane)
      order[lane] = lane % 2 * (blocks_per_vector / 2) + lane / 2;
    lane_blocks_ = load_bytes<U64>(order);
  }

  /// Writes values [first, first + size). first is a multiple of size, so all blocks share their high counter
  /// word.
  TRAINKERN_DETAIL_INLINE void draw(std::uint64_t first, std::uint16_t* values) const {
    const std::uint64_t block = first / 8;
    U64 words[chains][4];
    TRAINKERN_DETAIL_UNROLL
    for (std::size_t chain = 0; chain < chains; ++chain) {
      words[chain][0] = splat(block) + lane_blocks_ + splat(std::uint64_t{chain * blocks_per_vector});
      words[chain][1] = splat(block >> 32);
      words[chain][2] = splat(stream_);
      words[chain][3] = splat(stream_ >> 32);
    }
    TRAINKERN_DETAIL_UNROLL
    for (const auto& key : keys_) {
      TRAINKERN_DETAIL_UNROLL
      for (auto& word : words) {
        const U64 p = mul_wide(word[0], splat(std::uint64_t{philox_multipliers[0]}));
        const U64 q = mul_wide(word[2], splat(std::uint64_t{philox_multipliers[1]}));
        word[0] = (q >> 32) ^ (word[1] ^ key[0]);
        word[2] = (p >> 32) ^ (word[3] ^ key[1]);
        word[1] = q;
        word[3] = p;
      }
    }
    TRAINKERN_DETAIL_UNROLL
    for (const auto& word : words) {
      const U64 front = (word[0] & 0xFFFFFFFF) | (word[1] << 32);
      const U64 back = (word[2] & 0xFFFFFFFF) | (word[3] << 32);
      store_quarters(values, pair_firsts(front, back));
      store_quarters(values + 4 * blocks_per_vector, pair_seconds(front, back));
      values += 8 * blocks_per_vector;
    }
  }

 private:
  U64 keys_[philox_rounds][2];
  U64 lane_blocks_;
  std::uint64_t stream_;
};
