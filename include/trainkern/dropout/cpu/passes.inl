// out = residual + dropout(x + bias), and its backward.

/// Fetches a later run of a patch, a little in each Philox round, so that memory and arithmetic overlap.
///
/// It follows the patch from row to row: what lies beside it may be another thread's to write.
class RunAhead {
  static constexpr Index distance = 2 * PhiloxBatch::size;

 public:
  explicit RunAhead(Range cols) : cols_(cols), rows_(distance / cols.size()), rest_(distance % cols.size()) {}

  /// What Draws::for_each_run should prefetch, at column c of row r of these matrices.
  template <class... T>
  [[nodiscard]] TRAINKERN_DETAIL_INLINE auto from(Index r, Index c, const MatrixView<T>&... matrices) const {
    const bool wraps = c + rest_ >= cols_.end;
    const Index row = r + rows_ + (wraps ? 1 : 0);
    const Index col = c + rest_ - (wraps ? cols_.size() : 0);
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

/// The runs of a bias or residual. An absent one is -0, which adds nothing to any value and spares the loops a branch.
template <class T>
class Addend {
 public:
  Addend(const T* data, Index row_stride) : data_(data), row_stride_(row_stride) {
    if (data != nullptr) return;
    for (Index i = 0; i < PhiloxBatch::size; i += lanes<T>) store(zeros_ + i, splat(static_cast<Compute<T>>(-0.0)));
  }

  [[nodiscard]] const T* run(Index r, Index c) const { return data_ == nullptr ? zeros_ : data_ + r * row_stride_ + c; }

 private:
  alignas(cache_line) T zeros_[PhiloxBatch::size];
  const T* data_;
  Index row_stride_;
};

/// Stores vector_at(i, count) at each i of a run. A run that is streamed has whole vectors; see should_stream.
template <class T, class VectorAt>
TRAINKERN_DETAIL_INLINE void write_run(T* out, Index size, bool streaming, VectorAt vector_at) {
  if (!streaming) {
    for_each_vector<T>(size, [=](Index i, auto count) { store(out + i, vector_at(i, count), count); });
    return;
  }
  for (Index i = 0; i < size; i += lanes<T>) {
    T staged[lanes<T>];
    store(staged, vector_at(i, Whole{}));
    stream_out(out + i, staged);
  }
}

/// The forward of a run whose arrays are all bfloat16. A lane holds two neighbours, and a shift or a mask makes a float
/// of either, with no shuffling.
///
/// Returns the number of elements done. The caller does the rest, which fill less than two vectors.
TRAINKERN_DETAIL_INLINE Index forward_pairs(const Eigen::bfloat16* x, const Eigen::bfloat16* bias,
                                            const Eigen::bfloat16* residual, Eigen::bfloat16* out, Index size,
                                            const std::uint16_t* draws, U32 threshold, F32 scale, bool streaming) {
  constexpr Index step = 2 * lanes<float>;
  constexpr std::uint32_t high = 0xFFFF0000;
  Index i = 0;
  for (; i + step <= size; i += step) {
    const U32 xs = load_bytes<U32>(x + i), biases = load_bytes<U32>(bias + i);
    const U32 residuals = load_bytes<U32>(residual + i), pair = load_bytes<U32>(draws + i);
    const auto result = [&](U32 x_bits, U32 bias_bits, U32 residual_bits, U32 draw) {
      return round_to_high(
          bias_dropout_add_of(as<F32>(x_bits), as<F32>(bias_bits), as<F32>(residual_bits), scale, draw, threshold));
    };
    const U32 first = result(xs << 16, biases << 16, residuals << 16, pair & ~high);
    const U32 second = result(xs & high, biases & high, residuals & high, pair >> 16);
    const U32 both = (first >> 16) | (second & high);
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
  const Addend<Bias> biases(job.bias.data(), 0);
  const Addend<Residual> residuals(job.residual.data(), job.residual.row_stride());
  const bool streaming = job.streaming;
  const MatrixView<Out> to_fetch = streaming ? MatrixView<Out>() : job.out;
  for (Index r = patch.rows.begin; r < patch.rows.end; ++r) {
    const auto fetch = [&](Index c) { return ahead.from(r, c, job.x, job.residual, to_fetch); };
    draws.for_each_run(r, patch.cols, fetch, [&](Index c, Index size, const std::uint16_t* values) {
      const X* const x = row_data(job.x, r) + c;
      const Bias* const bias = biases.run(r, c);
      const Residual* const residual = residuals.run(r, c);
      Out* const out = row_data(job.out, r) + c;
      Index done = 0;
      if constexpr (all_bfloat16<X, Bias, Residual, Out>)
        done = forward_pairs(x, bias, residual, out, size, values, threshold, scale, streaming);
      write_run(out + done, size - done, streaming, [=](Index i, auto count) {
        i += done;
        return bias_dropout_add_of(load(x + i, count), load(bias + i, count), load(residual + i, count), scale,
                                   load(values + i), threshold);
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
  alignas(cache_line) DX unwanted[PhiloxBatch::size];  // stands in for an absent d_x
  for (Index r = patch.rows.begin; r < patch.rows.end; ++r) {
    const auto fetch = [&](Index c) { return ahead.from(r, c, job.d_out, to_fetch); };
    draws.for_each_run(r, patch.cols, fetch, [&](Index c, Index size, const std::uint16_t* values) {
      const DOut* const d_out = row_data(job.d_out, r) + c;
      Compute<DOut>* const sum = sums + (c - patch.cols.begin);
      DX* const d_x = job.d_x.given() ? row_data(job.d_x, r) + c : unwanted;
      write_run(d_x, size, streaming, [=](Index i, auto count) {
        const Vec<DOut> v = dropout_of(load(d_out + i, count), scale, load(values + i), threshold);
        store(sum + i, load(sum + i, count) + v, count);
        return v;
      });
    });
  }
  if (streaming) finish_streaming();
}
