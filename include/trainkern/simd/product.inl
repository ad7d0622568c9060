// The register tiles of the matrix product.

/// One tile's rows of a BlockProduct.
template <class T>
struct Strip {
  const T* a;
  Index a_row_stride, a_depth_stride;
  const T* b;
  Index panel_stride, depth;
  bool accumulate;
  const T* ahead;                // the block to fetch meanwhile
  Index ahead_done, ahead_step;  // in bytes; a step for each term
};

/// Computes `rows` x `vectors` of the output, starting at vector `first` of b.
template <int rows, int vectors, class T>
TRAINKERN_DETAIL_NOINLINE void multiply_tile(Strip<T>& strip, Index first, Rows<T> out) {
  constexpr int per_panel = Target::tile_vectors;
  const Index row_stride = strip.a_row_stride, depth_stride = strip.a_depth_stride,
              panel_stride = strip.panel_stride;
  const T* a = strip.a;
  const T* b = strip.b + first / per_panel * panel_stride + first % per_panel * lanes<T>;

  Vec<T> sums[rows][vectors];
  TRAINKERN_DETAIL_UNROLL
  for (int r = 0; r < rows; ++r) {
    TRAINKERN_DETAIL_UNROLL
    for (int v = 0; v < vectors; ++v) {
      sums[r][v] = splat(T{0});
      prefetch(out[r] + v * lanes<T>);
    }
  }

  const Index ahead_step = strip.ahead_step;
  Index done = strip.ahead_done;
  for (const T* const end = b + strip.depth * tile_cols<T>; b != end; b += tile_cols<T>, a += depth_stride) {
    prefetch<CacheLevel::second>(strip.ahead, done);
    done += ahead_step;
    Vec<T> right[vectors];
    TRAINKERN_DETAIL_UNROLL
    for (int v = 0; v < vectors; ++v)
      right[v] = load(b + v / per_panel * panel_stride + v % per_panel * lanes<T>);
    TRAINKERN_DETAIL_UNROLL
    for (int r = 0; r < rows; ++r) {
      const Vec<T> left = splat(a[r * row_stride]);
      TRAINKERN_DETAIL_UNROLL
      for (int v = 0; v < vectors; ++v) sums[r][v] = mul_add(left, right[v], sums[r][v]);
    }
  }
  strip.ahead_done = done;

  const bool accumulate = strip.accumulate;
  TRAINKERN_DETAIL_UNROLL
  for (int r = 0; r < rows; ++r) {
    TRAINKERN_DETAIL_UNROLL
    for (int v = 0; v < vectors; ++v) {
      T* const to = out[r] + v * lanes<T>;
      store(to, accumulate ? load(to) + sums[r][v] : sums[r][v]);
    }
  }
}

/// Covers the columns from vector `first` on with tiles of this width, then of half of it, down to a part of
/// a vector.
template <int rows, int vectors, class T>
TRAINKERN_DETAIL_INLINE void multiply_tiles(Strip<T>& strip, Index first, Index cols, Rows<T> out) {
  for (; (first + vectors) * lanes<T> <= cols; first += vectors)
    multiply_tile<rows, vectors>(strip, first, out.from(0, first * lanes<T>));
  if constexpr (vectors > 1) {
    multiply_tiles<rows, vectors / 2>(strip, first, cols, out);
  } else if (const Index rest = cols - first * lanes<T>; rest > 0) {
    T staged[rows * lanes<T>]{};
    for (int r = 0; r < rows && strip.accumulate; ++r)
      store(staged + r * lanes<T>, load(out[r] + first * lanes<T>, rest));
    multiply_tile<rows, 1>(strip, first, Rows<T>{staged, lanes<T>});
    for (int r = 0; r < rows; ++r) store(out[r] + first * lanes<T>, load(staged + r * lanes<T>), rest);
  }
}

/// Picks the tiles for `count` rows. Few rows take wider tiles: it takes 8 independent sums to keep the FMA
/// units busy.
template <int rows, class T>
TRAINKERN_DETAIL_INLINE void multiply_strip(Strip<T>& strip, Index count, Index cols, Rows<T> out) {
  if constexpr (rows > 1) {
    if (count < rows) return multiply_strip<rows - 1>(strip, count, cols, out);
  }
  multiply_tiles<rows, std::max(Target::tile_vectors, 8 / rows)>(strip, 0, cols, out);
}

template <class T>
void multiply_block(Target /*target*/, const BlockProduct<T>& job) {
  constexpr Index height = Target::tile_rows;
  const Index strips = ceil_div(job.rows, height);
  Strip<T> strip{job.a.data,  job.a.stride,   1,          job.b.data, job.b.stride(),
                 job.b.depth, job.accumulate, job.b.data, 0,          0};
  if (job.a_is_packed) {
    strip.a_row_stride = 1;
    strip.a_depth_stride = height;
  }
  if (job.next_b != nullptr) {
    strip.ahead = job.next_b;
    strip.ahead_step = std::min(cache_line, ceil_div(tile_cols<T> * size_of<T>, strips));
  }
  // Unpacked rows are shared out evenly, since a last strip of one or two would run at a fraction of the
  // speed.
  const Index tall = job.a_is_packed || strips <= 1 ? height : ceil_div(job.rows, strips);
  const Index tall_strips = job.a_is_packed ? strips : job.rows - strips * (tall - 1);
  for (Index i = 0, row = 0; i < strips; ++i) {
    const Index count = std::min(job.rows - row, i < tall_strips ? tall : tall - 1);
    strip.a = job.a[job.a_is_packed ? i : row];
    multiply_strip<height>(strip, count, job.b.count, job.out.from(row));
    row += count;
  }
}
