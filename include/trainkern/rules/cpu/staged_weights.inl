// 16-bit weights are converted to float for an update, and then rounded back stochastically.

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

  TRAINKERN_DETAIL_NOINLINE void draw_noise(std::uint64_t seed, std::int64_t key, std::int64_t step) {
    const Philox<1> philox(seed, static_cast<std::uint64_t>(key));
    const std::uint64_t first = noise_index(step, cols_.begin);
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

/// Rounds a whole row of new weights into its place, for an update that is not a rule's.
template <class T>
void round_row(VectorView<const float> weights, T* row, std::int64_t key, const RuleStep& step) {
  for (Index first = 0; first < weights.size(); first += StagedWeights::most_cols) {
    StagedWeights staged(weights.data(), {first, std::min(weights.size(), first + StagedWeights::most_cols)});
    staged.draw_noise(step.rounding_seed, key, step.number);
    staged.round_into(row);
  }
}
