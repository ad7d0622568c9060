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

/// Where column c lies in a row of a right operand.
template <class T>
TRAINKERN_DETAIL_INLINE T* element_of(const PanelRow<T>& row, Index c) {
  constexpr std::size_t width = tile_cols<T>;
  const auto panel = static_cast<Index>(static_cast<std::size_t>(c) / width);  // unsigned, so a shift
  return row.data + c + panel * (row.panel_stride - Index{width});
}

/// Copies row k of a right operand into its panels, and starts to fetch the row `coming`.
template <class T>
TRAINKERN_DETAIL_INLINE void pack_right_row(const T* row, const T* coming, Index k, const Panels<T>& panels) {
  for_each_vector<T>(panels.count, [=, to = panels.row(k)](Index c, auto count) {
    prefetch(coming + c);
    store(element_of(to, c), load(row + c, count));
  });
}

/// Packs a right operand whose element (k, c) is from[c * stride + k].
template <class T>
void pack_right_columns(const T* from, Index stride, const Panels<T> panels) {
  constexpr Index width = tile_cols<T>;
  for (Index first = 0; first < panels.count; first += width) {
    T* const panel = panels.data + first / width * panels.stride();
    const Index count = std::min(width, panels.count - first);
    if (count % lanes<T> != 0) std::fill_n(panel, panels.depth * width, T{0});
    const Rows<const T> columns{.data = from + first * stride, .stride = stride};
    transpose(Target{}, columns, count, panels.depth, Rows<T>{.data = panel, .stride = width});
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
