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

/// Some columns of a 16-bit row as float, so that an update rule is compiled for float alone.
class StagedWeights {
 public:
  static constexpr Index most_cols = 1024;
  static_assert(most_cols % Philox<1>::size == 0);

  /// `cols` start at a multiple of most_cols.
  template <class T>
  TRAINKERN_DETAIL_NOINLINE StagedWeights(const T* row, Range cols) : cols_(cols) {
    const T* const from = row + cols.begin;
    for_each_vector<T>(cols.size(), [&](Index i, auto count) { store(values_ + i, load(from + i, count)); });
  }

  float* data() { return values_; }

  /// An element's noise is value 2^32 * step + column of the Philox stream {seed, the row's key}.
  TRAINKERN_DETAIL_NOINLINE void draw_noise(std::uint64_t seed, std::int64_t key, std::int64_t step) {
    const Philox<1> philox(seed, static_cast<std::uint64_t>(key));
    const std::uint64_t first = (static_cast<std::uint64_t>(step) << 32) + static_cast<std::uint64_t>(cols_.begin);
    for (Index i = 0; i < cols_.size(); i += Philox<1>::size)
      philox.draw(first + static_cast<std::uint64_t>(i), noise_ + i);
  }

  template <class T>
  TRAINKERN_DETAIL_NOINLINE void round_into(T* row) const {
    T* const to = row + cols_.begin;
    for_each_vector<T>(cols_.size(), [&](Index i, auto count) {
      store(to + i, round_stochastically<T>(load(values_ + i), load(noise_ + i)), count);
    });
  }

 private:
  alignas(cache_line) float values_[most_cols];
  std::uint16_t noise_[most_cols];
  Range cols_;
};
