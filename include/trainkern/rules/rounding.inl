// Stochastic rounding, for 16-bit weights.

/// Rounds up or down to a value of T, with the probabilities that keep the mean. Noise has 16 random bits.
///
/// A finite value beyond the range of T stops at its end.
template <class T>
TRAINKERN_DETAIL_INLINE F32 round_stochastically(F32 x, U32 noise) {
  constexpr bool half = std::is_same_v<T, Eigen::half>;
  constexpr int dropped = half ? 13 : 16;
  const U32 unsigned_x = as<U32>(magnitude<float>(x));
  const auto cut = [&](U32 bits) { return (bits + (noise >> (16 - dropped))) >> dropped << dropped; };
  U32 rounded = cut(unsigned_x);
  if constexpr (half) {
    // Half's subnormals are spaced as its smallest normal numbers are, so they are rounded among those.
    const F32 least = splat(0x1p-14F);
    const F32 subnormal = as<F32>(cut(as<U32>(as<F32>(unsigned_x) + least))) - least;
    rounded = as<U32>(where_less(as<F32>(unsigned_x), least, subnormal, as<F32>(rounded)));
  }
  const F32 largest = splat(half ? 0x1.FFCp15F : 0x1.FEp127F);
  rounded = as<U32>(smaller(as<F32>(rounded), largest));
  const U32 sign = as<U32>(x) ^ unsigned_x;
  const U32 infinity = splat(0x7F800000U);
  return where_less(unsigned_x, infinity, as<F32>(rounded | sign), x);
}

/// An element's noise is this 16-bit value of the Philox stream {the rounding seed, its row's key}.
TRAINKERN_DETAIL_INLINE std::uint64_t noise_index(std::int64_t step, Index column) {
  return (static_cast<std::uint64_t>(step) << 32) + static_cast<std::uint64_t>(column);
}
