// out = residual + dropout(x + bias), and its backward.

/// Fetches a later run of a patch, a little in each Philox round, so that memory and arithmetic overlap.
///
/// It follows the patch from row to row: what lies beside it may be another thread's to write.
class RunAhead {
  static constexpr Index distance = 2 * PhiloxBatch::size;

 public:
  explicit RunAhead(Range cols) : cols_(cols), rows_(distance / cols.size()), rest_(distance % cols.size()) {}

  /// What Draws::for_each_run should do meanwhile, at column c of row r of these matrices.
  template <class... T>
  [[nodiscard]] TRAINKERN_DETAIL_INLINE auto from(Index r, Index c, const MatrixView<T>&... matrices) const {
    const bool wraps = c + rest_ >= cols_.end;
    const Index row = r + rows_ + (wraps ? 1 : 0), col = c + rest_ - (wraps ? cols_.size() : 0);
    return [... runs = Run<T>{matrices.data(), (row * matrices.row_stride() + col) * size_of<T>}](int pause) {
      (runs.fetch(pause), ...);
    };
  }

 private:
  template <class T>
  struct Run {
    T* matrix;
    Index offset;

    TRAINKERN_DETAIL_INLINE void fetch(int pause) const {
      constexpr Index bytes = PhiloxBatch::size * size_of<T> / PhiloxBatch::pauses;
      if (matrix == nullptr) return;
      TRAINKERN_DETAIL_UNROLL
      for (Index line = 0; line < bytes; line += cache_line) prefetch(matrix, offset + pause * bytes + line);
    }
  };

  Range cols_;
  Index rows_, rest_;
};

/// A whole vector is streamed if that is wanted; see should_stream.
template <class T, class V, class Count>
TRAINKERN_DETAIL_INLINE void put(T* to, V v, Count count, bool streaming) {
  if (!std::is_same_v<Count, Whole> || !streaming) return store(to, v, count);
  T staged[lanes<T>];
  store(staged, v);
  stream_out(to, staged);
}

/// The start of a run in bfloat16 alone. A lane holds two neighbours, and either is a float with no shuffling.
///
/// Returns the number of elements done.
TRAINKERN_DETAIL_INLINE Index forward_pairs(const Eigen::bfloat16* x, const Eigen::bfloat16* bias,
                                            const Eigen::bfloat16* residual, Eigen::bfloat16* out, Index size,
                                            const std::uint16_t* draws, U32 threshold, F32 scale, bool streaming) {
  constexpr Index step = 2 * lanes<float>;
  constexpr std::uint32_t high = 0xFFFF0000;
  Index i = 0;
  for (; i + step <= size; i += step) {
    const U32 xs = load_bytes<U32>(x + i), pair = load_bytes<U32>(draws + i);
    F32 first = as<F32>(xs << 16), second = as<F32>(xs & high);
    const auto add = [&](const Eigen::bfloat16* addend) {
      if (addend == nullptr) return;
      first = first + as<F32>(load_bytes<U32>(addend + i) << 16);
      second = second + as<F32>(load_bytes<U32>(addend + i) & high);
    };
    add(bias);
    first = where_less(pair & ~high, threshold, splat(0.0F), first * scale);
    second = where_less(pair >> 16, threshold, splat(0.0F), second * scale);
    add(residual);
    const U32 both = (round_to_high(first) >> 16) | (round_to_high(second) & high);
    if (streaming) {
      stream_out(out + i, both);
    } else {
      store_bytes(out + i, both);
    }
  }
  return i;
}

template <class X, class Bias, class Residual, class Out>
void dropout_forward(Target /*target*/, const DropoutForward<X, Bias, Residual, Out>& job, Patch patch) {
  Draws draws(job.rule);
  const RunAhead ahead(patch.cols);
  const U32 threshold = splat(job.rule.threshold);
  const Vec<X> scale = splat(static_cast<Compute<X>>(job.rule.scale));
  const Bias* const bias = job.bias.data();
  const bool streaming = job.streaming;
  const MatrixView<Out> to_fetch = streaming ? MatrixView<Out>() : job.out;
  for (Index r = patch.rows.begin; r < patch.rows.end; ++r) {
    const X* const x = row_data(job.x, r);
    const Residual* const residual = row_data(job.residual, r);
    Out* const out = row_data(job.out, r);
    const auto fetch = [&](Index c) { return ahead.from(r, c, job.x, job.residual, to_fetch); };
    draws.for_each_run(r, patch.cols, fetch, [&](Index c, Index size, const std::uint16_t* values) {
      if constexpr (all_bfloat16<X, Bias, Residual, Out>) {
        const auto at = [c](const X* row) { return row == nullptr ? row : row + c; };
        const Index done =
            forward_pairs(x + c, at(bias), at(residual), out + c, size, values, threshold, scale, streaming);
        c += done;
        size -= done;
        values += done;
      }
      for_each_vector<X>(size, [=](Index i, auto count) {
        Vec<X> v = load(x + c + i, count);
        if (bias != nullptr) v = v + load(bias + c + i, count);
        v = drop(v * scale, values + i, threshold);
        if (residual != nullptr) v = v + load(residual + c + i, count);
        put(out + c + i, v, count, streaming);
      });
    });
  }
  if (streaming) finish_streaming();
}

/// Writes d_x for the patch, and adds its column sums, before any rounding, to sums[0 .. patch.cols.size()).
template <class DOut, class DX>
void dropout_backward(Target /*target*/, const DropoutBackward<DOut, DX>& job, Patch patch, Compute<DOut>* sums) {
  Draws draws(job.rule);
  const RunAhead ahead(patch.cols);
  const U32 threshold = splat(job.rule.threshold);
  const Vec<DOut> scale = splat(static_cast<Compute<DOut>>(job.rule.scale));
  const bool streaming = job.streaming;
  const MatrixView<DX> to_fetch = streaming ? MatrixView<DX>() : job.d_x;
  for (Index r = patch.rows.begin; r < patch.rows.end; ++r) {
    const DOut* const d_out = row_data(job.d_out, r);
    DX* const d_x = row_data(job.d_x, r);
    const auto fetch = [&](Index c) { return ahead.from(r, c, job.d_out, to_fetch); };
    draws.for_each_run(r, patch.cols, fetch, [&](Index c, Index size, const std::uint16_t* values) {
      Compute<DOut>* const sum = sums + (c - patch.cols.begin);
      for_each_vector<DOut>(size, [=](Index i, auto count) {
        const Vec<DOut> v = drop(load(d_out + c + i, count) * scale, values + i, threshold);
        if (d_x != nullptr) put(d_x + c + i, v, count, streaming);
        store(sum + i, load(sum + i, count) + v, count);
      });
    });
  }
  if (streaming) finish_streaming();
}
