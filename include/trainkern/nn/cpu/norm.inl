// The layer and RMS norms of a row, and their backward.

template <class T>
TRAINKERN_DETAIL_INLINE RowScaling<Compute<T>> scaling_of(const T* x, Index cols, const NormOptions<Compute<T>>& norm) {
  using C = Compute<T>;
  const auto element = [=](Index i, auto count) { return load(x + i, count); };
  const double sum = norm.kind == Norm::layer ? sum_along_row<T, 4>(cols, element) : 0;
  RowScaling<C> scaling(norm, cols, sum);
  const auto totals = sums_along_row<T, 2, 4>(cols, [=](Index i, auto count, Vec<T>* sums) {
    const Vec<T> offset = fill_past<C>(count, scaling.offset(load(x + i, count)), splat(C{0}));
    sums[0] = sums[0] + offset;
    sums[1] = mul_add(offset, offset, sums[1]);
  });
  scaling.refine(norm, totals[0], totals[1]);
  return scaling;
}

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

/// While it writes these rows, it prefetches the next band of x and of the matrices that x is made from.
template <class X, class Out, class... Source>
void normalize_rows(Target /*target*/, const NormForward<X, Out>& job, Range rows,
                    const MatrixView<Source>... sources) {
  using C = Compute<X>;
  const Index cols = job.x.cols();
  const MatrixView<const X> all_x = job.x;
  const C *const gamma = job.norm.gamma.data(), *const beta = job.norm.beta.data();
  for (Index r = rows.begin; r < rows.end; ++r) {
    const X* const x = row_data(job.x, r);
    const RowScaling<C> scaling = scaling_of(x, cols, job.norm);
    if (!scaling.is_ordinary()) {
      scalar::write_rescaled_out({}, job, r);
      continue;
    }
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
  const C* const gamma = job.norm.gamma.data();
  const Index to_next_x = job.x.row_stride() * size_of<X>, to_next_d_out = job.d_out.row_stride() * size_of<DOut>;
  for (Index r = rows.begin; r < rows.end; ++r) {
    const X* const x = row_data(job.x, r);
    const DOut* const d_out = row_data(job.d_out, r);
    const RowScaling<C> scaling = scaling_of(x, cols, job.norm);
    if (!scaling.is_ordinary()) {
      scalar::rescaled_backward(job, r, sums);
      continue;
    }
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

    const RowGradient<C> gradient(job.norm, scaling, totals[0], totals[1]);
    if (!gradient.is_ordinary()) {
      scalar::write_rescaled_d_x({}, job, r);
      continue;
    }
    const DX* const addend = job.addend.given() ? row_data(job.addend, r) : nullptr;
    DX* const d_x = row_data(job.d_x, r);
    for_each_vector<X>(cols, [=](Index i, auto count) {
      prefetch<CacheLevel::second>(d_out + i, to_next_d_out);
      const Vec<X> added = addend == nullptr ? splat(C{0}) : load(addend + i, count);
      const Vec<X> d = load(d_out + i, count);
      store(d_x + i, gradient.d_x(load(x + i, count), d, load_or(gamma, i, count, C{1}), added), count);
    });
  }
}
