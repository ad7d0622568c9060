// The layer and RMS norms of a row, and their backward. With n the normalised row and g = gamma d_out:
//
//   out = gamma n + beta      d_x = (g - mean(g) - n mean(g n)) / deviation, where the RMS norm has no mean(g)

/// Turns a row into n. The mean is in two parts, so that a large one costs no precision.
template <class T>
class RowScaling {
  using C = Compute<T>;

 public:
  TRAINKERN_DETAIL_INLINE RowScaling(const T* x, Index cols, const NormOptions<C>& norm) {
    const bool centres = norm.kind == Norm::layer;
    const double share = 1 / static_cast<double>(cols);
    const auto element = [=](Index i, auto count) { return load(x + i, count); };
    const Vec<T> rough_mean = splat_as<C>(centres ? share * sum_along_row<T, 4>(cols, element) : 0);
    const auto totals = sums_along_row<T, 2, 4>(cols, [=](Index i, auto count, Vec<T>* sums) {
      const Vec<T> offset = fill_past<C>(count, load(x + i, count) - rough_mean, splat(C{0}));
      sums[0] = sums[0] + offset;
      sums[1] = mul_add(offset, offset, sums[1]);
    });
    const double rest_of_mean = centres ? share * totals[0] : 0;
    const double variance = std::max(share * totals[1] - rest_of_mean * rest_of_mean, 0.0);
    rough_mean_ = rough_mean;
    rest_of_mean_ = splat_as<C>(rest_of_mean);
    inverse_deviation_ = splat_as<C>(1 / std::sqrt(variance + norm.epsilon));
  }

  [[nodiscard]] TRAINKERN_DETAIL_INLINE Vec<T> normalized(Vec<T> x) const {
    return ((x - rough_mean_) - rest_of_mean_) * inverse_deviation_;
  }
  [[nodiscard]] TRAINKERN_DETAIL_INLINE Vec<T> inverse_deviation() const { return inverse_deviation_; }

 private:
  Vec<T> rough_mean_, rest_of_mean_, inverse_deviation_;
};

/// Elements of gamma or beta, or `otherwise` where there is none.
template <class C, class Count>
TRAINKERN_DETAIL_INLINE Vec<C> load_or(const C* vector, Index i, Count count, C otherwise) {
  return vector == nullptr ? splat(otherwise) : load(vector + i, count);
}

/// Starts to fetch an element, which may lie past the last row.
template <class T>
TRAINKERN_DETAIL_INLINE void prefetch_element(const MatrixView<T>& matrix, Index r, Index c) {
  if (matrix.data() != nullptr) prefetch<CacheLevel::second>(matrix.data(), (r * matrix.row_stride() + c) * size_of<T>);
}

/// While it writes these rows, it fetches as many that follow, of x and of the matrices that x is made from.
template <class X, class Out, class... Source>
void normalize_rows(Target /*target*/, const NormForward<X, Out>& job, Range rows,
                    const MatrixView<Source>... sources) {
  using C = Compute<X>;
  const Index cols = job.x.cols();
  const MatrixView<const X> all_x = job.x;
  const C *const gamma = job.norm.gamma.data(), *const beta = job.norm.beta.data();
  for (Index r = rows.begin; r < rows.end; ++r) {
    const X* const x = row_data(job.x, r);
    const RowScaling<X> scaling(x, cols, job.norm);
    const Index later_row = r + rows.size();
    write_run(row_data(job.out, r), cols, job.streaming, [=](Index i, auto count) {
      prefetch_element(all_x, later_row, i);
      (prefetch_element(sources, later_row, i), ...);
      const Vec<X> n = scaling.normalized(load(x + i, count));
      return mul_add(n, load_or(gamma, i, count, C{1}), load_or(beta, i, count, C{0}));
    });
  }
}

/// The sums have room for whole vectors.
template <class DOut, class X, class DX>
void normalize_backward_rows(Target /*target*/, const NormBackward<DOut, X, DX>& job, Range rows,
                             const ColumnSums<Compute<X>> sums) {
  using C = Compute<X>;
  const Index cols = job.x.cols();
  const double share = 1 / static_cast<double>(cols);
  const C* const gamma = job.norm.gamma.data();
  const Index to_next_x = job.x.row_stride() * size_of<X>, to_next_d_out = job.d_out.row_stride() * size_of<DOut>;
  for (Index r = rows.begin; r < rows.end; ++r) {
    const X* const x = row_data(job.x, r);
    const DOut* const d_out = row_data(job.d_out, r);
    const RowScaling<X> scaling(x, cols, job.norm);
    const auto totals = sums_along_row<X, 2>(cols, [=](Index i, auto count, Vec<X>* parts) {
      prefetch<CacheLevel::second>(x + i, to_next_x);
      const Vec<X> n = fill_past<C>(count, scaling.normalized(load(x + i, count)), splat(C{0}));
      const Vec<X> d = load(d_out + i, count);
      store(sums.gamma + i, mul_add(d, n, load(sums.gamma + i)));
      store(sums.beta + i, d + load(sums.beta + i));
      const Vec<X> g = d * load_or(gamma, i, count, C{1});
      parts[0] = parts[0] + g;
      parts[1] = mul_add(g, n, parts[1]);
    });
    if (!job.d_x.given()) continue;

    const Vec<X> negative_mean_g = splat_as<C>(job.norm.kind == Norm::layer ? -share * totals[0] : 0);
    const Vec<X> negative_mean_gn = splat_as<C>(-share * totals[1]);
    const DX* const addend = job.addend.given() ? row_data(job.addend, r) : nullptr;
    DX* const d_x = row_data(job.d_x, r);
    for_each_vector<X>(cols, [=](Index i, auto count) {
      prefetch<CacheLevel::second>(d_out + i, to_next_d_out);
      const Vec<X> centred_g = mul_add(load(d_out + i, count), load_or(gamma, i, count, C{1}), negative_mean_g);
      const Vec<X> unscaled = mul_add(scaling.normalized(load(x + i, count)), negative_mean_gn, centred_g);
      const Vec<X> added = addend == nullptr ? splat(C{0}) : load(addend + i, count);
      store(d_x + i, mul_add(unscaled, scaling.inverse_deviation(), added), count);
    });
  }
}
