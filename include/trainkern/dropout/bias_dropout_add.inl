// out = residual + dropout(x + bias), and its backward.

/// Asks for the data a few runs ahead, which then arrives while Philox keeps the arithmetic units busy.
template <class T>
TRAINKERN_DETAIL_INLINE void prefetch_run(const T* run) {
  constexpr Index bytes = PhiloxBatch::size * size_of<T>;
  TRAINKERN_DETAIL_UNROLL
  for (Index line = 0; line < bytes; line += cache_line) prefetch(run, 2048 + line);
}

template <class X, class Bias, class Residual, class Out>
void dropout_forward(Target /*target*/, const DropoutForward<X, Bias, Residual, Out>& job, Patch patch) {
  Draws draws(job.rule);
  const U32 threshold = splat(job.rule.threshold);
  const Vec<X> scale = splat(static_cast<Compute<X>>(job.rule.scale));
  const Bias* const bias = job.bias.data();
  for (Index r = patch.rows.begin; r < patch.rows.end; ++r) {
    const X* const x = row_data(job.x, r);
    const Residual* const residual = row_data(job.residual, r);
    Out* const out = row_data(job.out, r);
    draws.for_each_run(r, patch.cols, [&](Index c, Index size, const std::uint16_t* values) {
      prefetch_run(x + c);
      prefetch_run(out + c);
      if (residual != nullptr) prefetch_run(residual + c);
      for_each_vector<X>(size, [=](Index i, auto count) {
        Vec<X> v = load(x + c + i, count);
        if (bias != nullptr) v = v + load(bias + c + i, count);
        v = drop(v * scale, values + i, threshold);
        if (residual != nullptr) v = v + load(residual + c + i, count);
        store(out + c + i, v, count);
      });
    });
  }
}

/// Writes d_x for the patch, and adds its column sums, before any rounding, to sums[0 .. patch.cols.size()).
template <class DOut, class DX>
void dropout_backward(Target /*target*/, const DropoutBackward<DOut, DX>& job, Patch patch,
                      Compute<DOut>* sums) {
  Draws draws(job.rule);
  const U32 threshold = splat(job.rule.threshold);
  const Vec<DOut> scale = splat(static_cast<Compute<DOut>>(job.rule.scale));
  for (Index r = patch.rows.begin; r < patch.rows.end; ++r) {
    const DOut* const d_out = row_data(job.d_out, r);
    DX* const d_x = row_data(job.d_x, r);
    draws.for_each_run(r, patch.cols, [&](Index c, Index size, const std::uint16_t* values) {
      Compute<DOut>* const sum = sums + (c - patch.cols.begin);
      prefetch_run(d_out + c);
      if (d_x != nullptr) prefetch_run(d_x + c);
      for_each_vector<DOut>(size, [=](Index i, auto count) {
        const Vec<DOut> v = drop(load(d_out + c + i, count) * scale, values + i, threshold);
        if (d_x != nullptr) store(d_x + c + i, v, count);
        store(sum + i, load(sum + i, count) + v, count);
      });
    });
  }
}
