// Philox4x32-10, many blocks at once.

/// Draws the 16-bit values of one seed and stream. A block gives eight: its four words in order, the low half first.
///
/// A vector holds one word of many blocks. The cheapest widening multiply swaps the middle two of every four lanes.
/// Since a round moves words 0 and 1 to places 2 and 3 and back, the first two simply stay in the swapped order.
template <std::uint32_t chains>
class Philox {
  static constexpr std::uint32_t blocks_per_vector = lanes<float>;

 public:
  /// The values of one call of draw.
  static constexpr Index size = Index{8} * blocks_per_vector * chains;

  /// How many times draw calls `prefetch`.
  static constexpr int pauses = 8;

  Philox(std::uint64_t seed, std::uint64_t stream) : stream_{splat(low_word(stream)), splat(high_word(stream))} {
    for (int round = 0; round < philox_rounds; ++round) {
      const auto key = philox_round_key(seed, round);
      keys_[round][0] = splat(key[0]);
      keys_[round][1] = splat(key[1]);
    }
    // Lane j of each four ends up in the j-th vector that is stored.
    constexpr std::uint32_t swapped[]{0, 2, 1, 3};
    std::uint32_t order[blocks_per_vector];
    for (std::uint32_t lane = 0; lane < blocks_per_vector; ++lane)
      order[lane] = swapped[lane % 4] * (blocks_per_vector / 4) + lane / 4;
    lane_blocks_ = load_bytes<U32>(order);
  }

  /// Writes values [first, first + size). first is a multiple of size, so all blocks share their high counter word.
  ///
  /// prefetch(0) ... prefetch(pauses - 1) are called between rounds, so that memory and arithmetic overlap.
  template <class Prefetch>
  TRAINKERN_DETAIL_INLINE void draw(std::uint64_t first, std::uint16_t* values, Prefetch prefetch) const {
    U32 words[chains][4];
    TRAINKERN_DETAIL_UNROLL
    for (std::uint32_t chain = 0; chain < chains; ++chain) {
      words[chain][0] = splat(low_word(first / 8)) + lane_blocks_ + chain * blocks_per_vector;
      words[chain][1] = splat(high_word(first / 8));
      words[chain][2] = stream_[0];
      words[chain][3] = stream_[1];
    }
    // Half of the first two rounds is the same for all chains. Unrolling the rest would let compilers serialise them.
    mix(words, 0);
    mix(words, 1);
    TRAINKERN_DETAIL_NO_UNROLL
    for (int pause = 0; pause < pauses; ++pause) {
      prefetch(pause);
      mix(words, philox_rounds - pauses + pause);
    }
    TRAINKERN_DETAIL_UNROLL
    for (const auto& word : words) {
      store_blocks(values, pick<0, 2>(word[0], word[1]), pick<0, 1>(word[2], word[3]));
      store_blocks(values + 4 * lanes<float>, pick<1, 3>(word[0], word[1]), pick<2, 3>(word[2], word[3]));
      values += 8 * lanes<float>;
    }
  }

  TRAINKERN_DETAIL_INLINE void draw(std::uint64_t first, std::uint16_t* values) const {
    draw(first, values, [](int /*pause*/) {});
  }

 private:
  struct Product {
    U32 low, high;
  };

  TRAINKERN_DETAIL_INLINE static Product multiply(U32 v, std::uint32_t factor) {
    const U32 even = mul_even(v, splat(factor)), odd = mul_even(odd_to_even(v), splat(factor));
    return {pick<0, 2>(even, odd), pick<1, 3>(even, odd)};
  }

  TRAINKERN_DETAIL_INLINE void mix(U32 (&words)[chains][4], int round) const {
    TRAINKERN_DETAIL_UNROLL
    for (auto& word : words) {
      const Product p = multiply(word[0], philox_first_multiplier), q = multiply(word[2], philox_second_multiplier);
      word[0] = q.high ^ (word[1] ^ keys_[round][0]);
      word[2] = p.high ^ (word[3] ^ keys_[round][1]);
      word[1] = q.low;
      word[3] = p.low;
    }
  }

  /// Every four lanes hold two blocks: words 0, 0, 1, 1 in `front`, and 2, 2, 3, 3 in `back`.
  TRAINKERN_DETAIL_INLINE static void store_blocks(std::uint16_t* values, U32 front, U32 back) {
    store_halves(values, pick<0, 2>(front, back));
    store_halves(values + 2 * lanes<float>, pick<1, 3>(front, back));
  }

  U32 keys_[philox_rounds][2];
  U32 stream_[2];
  U32 lane_blocks_;
};

using PhiloxBatch = Philox<Target::philox_chains>;
