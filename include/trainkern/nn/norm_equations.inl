// The equations of the layer and RMS norms. With n the normalised row and g = gamma d_out:
//
//   out = gamma n + beta      d_x = (g - mean(g) - n mean(g n)) / deviation, where the RMS norm has no mean(g)
//
// These are for ordinary rows: those whose sums neither overflow nor lose their precision. is_ordinary() tells whether
// a row is one; rescaled_norm.inl takes the others.

/// Turns a row into n. The mean is in two parts, so that a large one costs no precision.
template <class C>
class RowScaling {
 public:
  /// From the sum of the row, which the RMS norm does not need.
  TRAINKERN_DETAIL_INLINE RowScaling(const NormOptions<C>& norm, Index cols, double sum)
      : inverse_cols_(1 / static_cast<double>(cols)),
        rough_mean_(splat_as<C>(norm.kind == Norm::layer ? inverse_cols_ * sum : 0)) {}

  [[nodiscard]] TRAINKERN_DETAIL_INLINE Vec<C> offset(Vec<C> x) const { return x - rough_mean_; }

  /// From the sums of the row's offsets and of their squares. Call it before the functions below.
  TRAINKERN_DETAIL_INLINE void refine(const NormOptions<C>& norm, double offsets, double squares) {
    const double rest_of_mean = norm.kind == Norm::layer ? inverse_cols_ * offsets : 0;
    const double variance = max_of(inverse_cols_ * squares - rest_of_mean * rest_of_mean, 0.0);
    const double squared_deviation = variance + norm.epsilon;
    rest_of_mean_ = splat_as<C>(rest_of_mean);
    inverse_deviation_ = splat_as<C>(1 / std::sqrt(squared_deviation));

    // A smaller deviation would magnify terms that have underflowed, or the rounding of the mean of a constant row.
    const double least = Limits<C>::epsilon * Limits<C>::epsilon + rest_of_mean * rest_of_mean / 1024;
    is_ordinary_ = squared_deviation >= least && squared_deviation <= Limits<C>::largest;
  }

  [[nodiscard]] TRAINKERN_DETAIL_INLINE bool is_ordinary() const { return is_ordinary_; }

  [[nodiscard]] TRAINKERN_DETAIL_INLINE Vec<C> normalized(Vec<C> x) const {
    return (offset(x) - rest_of_mean_) * inverse_deviation_;
  }
  [[nodiscard]] TRAINKERN_DETAIL_INLINE Vec<C> inverse_deviation() const { return inverse_deviation_; }
  [[nodiscard]] TRAINKERN_DETAIL_INLINE double mean_of(double sum) const { return inverse_cols_ * sum; }

 private:
  double inverse_cols_;
  Vec<C> rough_mean_, rest_of_mean_{}, inverse_deviation_{};
  bool is_ordinary_ = false;
};

/// Gives the d_x of a row.
template <class C>
class RowGradient {
 public:
  /// From the row's sums of g and of g n.
  TRAINKERN_DETAIL_INLINE RowGradient(const NormOptions<C>& norm, const RowScaling<C>& scaling, double sum_of_g,
                                      double sum_of_gn)
      : scaling_(scaling),
        negative_mean_g_(splat_as<C>(norm.kind == Norm::layer ? -scaling.mean_of(sum_of_g) : 0)),
        negative_mean_gn_(splat_as<C>(-scaling.mean_of(sum_of_gn))),
        is_ordinary_(scaling.is_ordinary() && sum_of_g * sum_of_g + sum_of_gn * sum_of_gn <= Limits<C>::largest) {}

  /// If true, the sums are too small to make any finite g overflow.
  [[nodiscard]] TRAINKERN_DETAIL_INLINE bool is_ordinary() const { return is_ordinary_; }

  [[nodiscard]] TRAINKERN_DETAIL_INLINE Vec<C> d_x(Vec<C> x, Vec<C> d_out, Vec<C> gamma, Vec<C> addend) const {
    const Vec<C> centred_g = mul_add(d_out, gamma, negative_mean_g_);
    const Vec<C> unscaled = mul_add(scaling_.normalized(x), negative_mean_gn_, centred_g);
    return mul_add(unscaled, scaling_.inverse_deviation(), addend);
  }

 private:
  RowScaling<C> scaling_;
  Vec<C> negative_mean_g_, negative_mean_gn_;
  bool is_ordinary_;
};
