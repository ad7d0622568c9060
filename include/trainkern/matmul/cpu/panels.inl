// Packing. The last vector of a right operand is filled up with zeros.

template <class T>
inline constexpr Index tile_cols = Target::tile_vectors* lanes<T>;

/// Packs some terms of a left operand, whose element (r, terms.begin + k) is from[k * stride + r].
template <class T>
TRAINKERN_DETAIL_NOINLINE void pack_left(Target /*target*/, const T* from, Index stride, Range terms,
                                         const Panels<T> panels) {
  constexpr Index width = Target::tile_rows;
  const Index whole = panels.count / width * width, panel_stride = panels.stride();
  for (Index top = terms.begin; top < terms.end; top += left_pack_terms, from += left_pack_terms * stride) {
    const Index term_count = std::min(left_pack_terms, terms.end - top);
    const Index unrolled_rows = term_count == left_pack_terms ? whole : 0;
    T* to = panels.data + top * width;
    Index r = 0;
    for (; r < unrolled_rows; r += width, to += panel_stride) {
      TRAINKERN_DETAIL_UNROLL
      for (Index k = 0; k < left_pack_terms; ++k) std::memcpy(to + k * width, from + k * stride + r, sizeof(T) * width);
    }
    for (; r < panels.count; r += width, to += panel_stride) {
      for (Index i = 0; i < std::min(width, panels.count - r); ++i) {
        for (Index k = 0; k < term_count; ++k) to[k * width + i] = from[k * stride + r + i];
      }
    }
  }
}

/// Copies row k of a right operand into its panels, and starts to fetch the row `coming`.
template <class T>
TRAINKERN_DETAIL_INLINE void pack_right_row(const T* row, const T* coming, Index k, const Panels<T>& panels) {
  constexpr std::size_t width = tile_cols<T>;
  const Index gap = panels.stride() - Index{width};
  T* const to = panels.data + k * Index{width};
  for_each_vector<T>(panels.count, [=](Index c, auto count) {
    prefetch(coming + c);
    const auto panel = static_cast<Index>(static_cast<std::size_t>(c) / width);  // unsigned, so a shift
    store(to + c + panel * gap, load(row + c, count));
  });
}

/// Writes a vector's length of four columns of the operand, which are rows in memory, into a panel.
TRAINKERN_DETAIL_INLINE void transpose_four(const float* from, Index stride, float* to) {
  const U32 a = as<U32>(load(from)), b = as<U32>(load(from + stride));
  const U32 c = as<U32>(load(from + 2 * stride)), d = as<U32>(load(from + 3 * stride));
  const U32 even_ab = pick<0, 2>(a, b), odd_ab = pick<1, 3>(a, b);
  const U32 even_cd = pick<0, 2>(c, d), odd_cd = pick<1, 3>(c, d);
  const U32 rows[]{pick<0, 2>(even_ab, even_cd), pick<0, 2>(odd_ab, odd_cd), pick<1, 3>(even_ab, even_cd),
                   pick<1, 3>(odd_ab, odd_cd)};
  constexpr std::size_t bytes = 4 * sizeof(float);
  TRAINKERN_DETAIL_UNROLL
  for (std::size_t k = 0; k < lanes<float>; ++k) {
    std::memcpy(to + k * tile_cols<float>, reinterpret_cast<const char*>(&rows[k % 4]) + k / 4 * bytes, bytes);
  }
}

/// Packs a right operand whose element (k, c) is from[c * stride + k].
template <class T>
void pack_right_columns(const T* from, Index stride, const Panels<T> panels) {
  constexpr Index width = tile_cols<T>;
  constexpr Index run = 64;  // rows at a time, so that the lines being filled stay in the first-level cache
  for (Index first = 0; first < panels.count; first += width) {
    T* const panel = panels.data + first / width * panels.stride();
    const Index count = std::min(width, panels.count - first);
    if (count < width) std::fill_n(panel, panels.depth * width, T{0});
    for (Index top = 0; top < panels.depth; top += run) {
      const Index bottom = std::min(panels.depth, top + run);
      for (Index c = 0; c < count; c += 4) {
        Index k = top;
        if constexpr (std::is_same_v<T, float>) {
          if (c + 4 <= count) {
            for (; k + lanes<T> <= bottom; k += lanes<T>)
              transpose_four(from + (first + c) * stride + k, stride, panel + k * width + c);
          }
        }
        for (; k < bottom; ++k) {
          for (Index i = c; i < std::min(count, c + 4); ++i) panel[k * width + i] = from[(first + i) * stride + k];
        }
      }
    }
  }
}

/// Packs the block of a right operand that starts at `from`, in a matrix with this row stride.
template <class T>
TRAINKERN_DETAIL_NOINLINE void pack_right(Target /*target*/, const T* from, Index stride, bool transposed,
                                          const Panels<T> panels) {
  if (transposed) return pack_right_columns(from, stride, panels);
  constexpr Index prefetch_distance = 4;
  for (Index k = 0; k < panels.depth; ++k) {
    const Index coming = std::min(k + prefetch_distance, panels.depth - 1);
    pack_right_row(from + k * stride, from + coming * stride, k, panels);
  }
}
