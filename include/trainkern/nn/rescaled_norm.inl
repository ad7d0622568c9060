// The norms of the rare rows whose squares or sums would overflow or underflow.
//
// They are worked out an element at a time, in double, and in units of a power of two, which costs no precision.
//
// The file that includes this one defines Team (the threads that share a row), for_own_columns (a thread's part of the
// row), and read and write for one element.

/// The exponent of the power of two at or below |x|. Zero's is below any other.
TRAINKERN_DETAIL_INLINE int exponent_of(double x) {
  constexpr int of_zero = -10'000;
  if (x == 0) return of_zero;
  return std::isfinite(x) ? std::ilogb(x) : 0;
}

/// The largest exponent_at(column) of a row.
template <class ExponentAt>
TRAINKERN_DETAIL_INLINE int largest_exponent(const Team& team, Index cols, ExponentAt exponent_at) {
  int own = 2 * exponent_of(0);  // exponent_at may add two exponents
  for_own_columns(team, cols, [&](Index c) { own = max_of(own, exponent_at(c)); });
  return team.largest(own);
}

template <class Term>
TRAINKERN_DETAIL_INLINE double mean_along_row(const Team& team, Index cols, Term term) {
  double own = 0;
  for_own_columns(team, cols, [&](Index c) { own += term(c); });
  return team.sum(own) / static_cast<double>(cols);
}

/// RowScaling, for any finite row.
struct RescaledRow {
  double rough_mean = 0, rest_of_mean = 0;  // in units of 2^x_exponent
  double deviation = 0;                     // in units of 2^deviation_exponent
  int x_exponent = 0, deviation_exponent = 0;

  [[nodiscard]] TRAINKERN_DETAIL_INLINE double offset(double x) const {
    return (std::ldexp(x, -x_exponent) - rough_mean) - rest_of_mean;
  }
  [[nodiscard]] TRAINKERN_DETAIL_INLINE double normalized(double x) const {
    return std::ldexp(offset(x) / deviation, x_exponent - deviation_exponent);
  }
};

template <class X>
TRAINKERN_DETAIL_COLD RescaledRow rescaled_row(const Team& team, const MatrixView<const X>& x, Index r,
                                               const NormOptions<Compute<X>>& norm) {
  RescaledRow row;
  row.x_exponent = largest_exponent(team, x.cols(), [&](Index c) { return exponent_of(read(x(r, c))); });
  const auto offset = [&](Index c) { return row.offset(read(x(r, c))); };
  if (norm.kind == Norm::layer) {
    row.rough_mean = mean_along_row(team, x.cols(), offset);
    row.rest_of_mean = mean_along_row(team, x.cols(), offset);
  }
  const double spread = std::sqrt(mean_along_row(team, x.cols(), [&](Index c) { return offset(c) * offset(c); }));
  const double root_of_epsilon = std::sqrt(norm.epsilon);
  row.deviation_exponent = max_of(exponent_of(spread) + row.x_exponent, exponent_of(root_of_epsilon));
  row.deviation = std::hypot(std::ldexp(spread, row.x_exponent - row.deviation_exponent),
                             std::ldexp(root_of_epsilon, -row.deviation_exponent));
  return row;
}

template <class X, class Out>
TRAINKERN_DETAIL_COLD void write_rescaled_out(const Team& team, const NormForward<X, Out>& job, Index r) {
  const RescaledRow row = rescaled_row(team, job.x, r, job.norm);
  for_own_columns(team, job.x.cols(), [&](Index c) {
    const double gamma = job.norm.gamma.given() ? job.norm.gamma[c] : 1;
    const double beta = job.norm.beta.given() ? job.norm.beta[c] : 0;
    write(job.out(r, c), static_cast<Compute<X>>(gamma * row.normalized(read(job.x(r, c))) + beta));
  });
}

template <class DOut, class X, class DX>
TRAINKERN_DETAIL_COLD void write_rescaled_d_x(const Team& team, const NormBackward<DOut, X, DX>& job, Index r) {
  const Index cols = job.x.cols();
  const RescaledRow row = rescaled_row(team, job.x, r, job.norm);
  const auto n = [&](Index c) { return row.normalized(read(job.x(r, c))); };
  const auto gamma = [&](Index c) -> double { return job.norm.gamma.given() ? job.norm.gamma[c] : 1; };
  const auto d_out = [&](Index c) -> double { return read(job.d_out(r, c)); };
  const int g_exponent =
      largest_exponent(team, cols, [&](Index c) { return exponent_of(gamma(c)) + exponent_of(d_out(c)); });
  const auto g = [&](Index c) {  // in units of 2^g_exponent
    const int exponent = exponent_of(gamma(c));
    return std::ldexp(gamma(c), -exponent) * std::ldexp(d_out(c), exponent - g_exponent);
  };
  const double mean_g = job.norm.kind == Norm::layer ? mean_along_row(team, cols, g) : 0;
  const double mean_gn = mean_along_row(team, cols, [&](Index c) { return (g(c) - mean_g) * n(c); });
  for_own_columns(team, cols, [&](Index c) {
    const double d_x =
        std::ldexp((g(c) - mean_g - n(c) * mean_gn) / row.deviation, g_exponent - row.deviation_exponent);
    const double addend = job.addend.given() ? read(job.addend(r, c)) : 0;
    write(job.d_x(r, c), static_cast<Compute<X>>(d_x + addend));
  });
}
