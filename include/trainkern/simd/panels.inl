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
      for (Index c = 0; c < count; ++c) {
        const T* const column = from + (first + c) * stride;
        for (Index k = top; k < bottom; ++k) panel[k * width + c] = column[k];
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
