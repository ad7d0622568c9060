// Stochastic rounding, for 16-bit weights.

/// Rounds up or down to a value of T, with the probabilities that keep the mean. Noise has 16 random bits.
template <class T>
TRAINKERN_DETAIL_INLINE F32 round_stochastically(F32 x, U32 noise) {
  constexpr bool half = std::is_same_v<T, Eigen::half>;
  constexpr int dropped = half ? 13 : 16;
  const U32 magnitude = as<U32>(x) & 0x7FFFFFFFU;
  const auto cut = [&](U32 bits) { return (bits + (noise >> (16 - dropped))) >> dropped << dropped; };
  U32 rounded = cut(magnitude);
  if constexpr (half) {
    // Half's subnormals are spaced as its smallest normal numbers are, so they are rounded among those.
    const F32 least = splat(0x1p-14F);
    const F32 subnormal = as<F32>(cut(as<U32>(as<F32>(magnitude) + least))) - least;
    rounded = as<U32>(where_less(as<F32>(magnitude), least, subnormal, as<F32>(rounded)));
  }
  const U32 sign = as<U32>(x) ^ magnitude;
  const U32 infinity = splat(0x7F800000U);
  return where_less(magnitude, infinity, as<F32>(rounded | sign), x);
}

/// Random bits for some columns of a row: value 2^32 * step + column of the Philox stream {seed, the row's key}.
class RoundingNoise {
 public:
  static constexpr Index most_cols = 1024;
  static_assert(most_cols % Philox<1>::size == 0);

  /// `cols` start at a multiple of most_cols.
  TRAINKERN_DETAIL_NOINLINE RoundingNoise(std::uint64_t seed, std::int64_t key, std::int64_t step, Range cols) {
    const Philox<1> philox(seed, static_cast<std::uint64_t>(key));
    const std::uint64_t first = (static_cast<std::uint64_t>(step) << 32) + static_cast<std::uint64_t>(cols.begin);
    for (Index i = 0; i < cols.size(); i += Philox<1>::size)
      philox.draw(first + static_cast<std::uint64_t>(i), values_ + i);
  }

  /// For the columns from the i-th of those on.
  [[nodiscard]] TRAINKERN_DETAIL_INLINE U32 at(Index i) const { return load(values_ + i); }

 private:
  std::uint16_t values_[most_cols];
};
