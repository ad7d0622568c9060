// Packing. The last panel is filled up with zeros.

template <class T>
inline constexpr Index tile_cols = Target::tile_vectors* lanes<T>;

/// Copies row k of an operand into its panels.
template <Index width, class T>
TRAINKERN_DETAIL_INLINE void pack_row(const T* row, Index k, const Panels<T>& panels) {
  const Index stride = panels.stride(), count = panels.count;
  T* to = panels.data + k * width;
  Index c = 0;
  for (; c + width <= count; c += width, to += stride) {
    if constexpr (width % lanes<T> == 0) {
      TRAINKERN_DETAIL_UNROLL
      for (Index i = 0; i < width; i += lanes<T>) store(to + i, load(row + c + i));
    } else {
      std::memcpy(to, row + c, sizeof(T) * width);
    }
  }
  if (c == count) return;
  for (Index i = 0; i < width; ++i) to[i] = c + i < count ? row[c + i] : T{0};
}

template <class T>
void pack_left_row(Target /*target*/, const T* row, Index k, const Panels<T>& panels) {
  pack_row<Target::tile_rows>(row, k, panels);
}

template <class T>
void pack_right_row(Target /*target*/, const T* row, Index k, const Panels<T>& panels) {
  pack_row<tile_cols<T>>(row, k, panels);
}

/// Writes a vector's length of four columns of the operand, which are rows in memory, into a panel.
TRAINKERN_DETAIL_INLINE void transpose_four(const float* from, Index stride, float* to) {
  const U32 a = as<U32>(load(from)), b = as<U32>(load(from + stride));
  const U32 c = as<U32>(load(from + 2 * stride)), d = as<U32>(load(from + 3 * stride));
  const U32 even_ab = pick<0, 2>(a, b), odd_ab = pick<1, 3>(a, b), even_cd = pick<0, 2>(c, d),
            odd_cd = pick<1, 3>(c, d);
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
void pack_right_columns(Target /*target*/, const T* from, Index stride, const Panels<T>& panels) {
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
          for (; c + 4 <= count && k + lanes<T> <= bottom; k += lanes<T>)
            transpose_four(from + (first + c) * stride + k, stride, panel + k * width + c);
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
void pack_right(Target target, const T* from, Index stride, bool transposed, const Panels<T>& panels) {
  if (transposed) return pack_right_columns(target, from, stride, panels);
  for (Index k = 0; k < panels.depth; ++k) pack_right_row(target, from + k * stride, k, panels);
}
