// The loops of a SparseProduct, in float.

/// The mask of one row of up to 64 terms.
template <class T>
TRAINKERN_DETAIL_INLINE std::uint64_t nonzeros_along(const T* row, Index terms) {
  std::uint64_t mask = 0;
  for_each_vector<T>(terms, [&](Index k, auto count) {
    mask |= std::uint64_t{less_bits(splat(0U), as<U32>(magnitude<T>(load(row + k, count))))} << k;
  });
  return mask;
}

/// Writes a vector's length of masks, one for each column.
template <class T, class Count>
TRAINKERN_DETAIL_INLINE void nonzeros_down(Rows<const T> columns, Index terms, Count count, std::uint64_t* masks) {
  std::uint32_t halves[2][lanes<T>];
  for (Index half = 0; half < 2; ++half) {
    U32 bits = splat(0U);
    for (Index k = 32 * half, end = std::min(terms, k + 32); k < end; ++k) {
      const U32 carried = as<U32>(magnitude<T>(load(columns[k], count))) + 0x7FFFFFFFU;  // into the sign, unless zero
      bits = bits >> 1 | (carried & 0x80000000U);
    }
    const auto missing = static_cast<int>(std::clamp<Index>(32 * half + 32 - terms, 0, 31));
    store_bytes(halves[half], bits >> missing);
  }
  for (Index i = 0; i < lanes<T>; ++i) masks[i] = std::uint64_t{halves[1][i]} << 32 | halves[0][i];
}

/// Bit k of masks[r] tells whether term k of row r is not zero. NaN counts as not zero.
template <class T>
TRAINKERN_DETAIL_NOINLINE void mark_nonzeros(Target /*target*/, const Operand<T> a, std::uint64_t* masks) {
  static_assert(std::is_same_v<T, float>);
  if (a.transposed) {
    for_each_vector<T>(a.count,
                       [&](Index r, auto count) { nonzeros_down(a.elements.from(0, r), a.terms, count, masks + r); });
  } else {
    for (Index r = 0; r < a.count; ++r) masks[r] = nonzeros_along(a.elements[r], a.terms);
  }
}

/// Copies b into the panel, a row for each term, and pads the rows with zeros.
template <class T>
TRAINKERN_DETAIL_NOINLINE void pack_sparse_panel(Target target, const Operand<T> b, Rows<T> panel) {
  for (Index c = b.count / lanes<T> * lanes<T>; c < panel.stride; c += lanes<T>) {
    for (Index k = 0; k < b.terms; ++k) store(panel[k] + c, splat(T{0}));
  }
  if (b.transposed) return transpose(target, b.elements, b.count, b.terms, panel);
  for (Index k = 0; k < b.terms; ++k) {
    for_each_vector<T>(
        b.count, [from = b.elements[k], to = panel[k]](Index c, auto count) { store(to + c, load(from + c, count)); });
  }
}

template <int vectors, bool transposed, class T>
TRAINKERN_DETAIL_NOINLINE void multiply_sparse_rows(SparseStrip<T>& strip) {
  constexpr Index width = vectors * lanes<T>;
  const Index row_stride = transposed ? 1 : strip.a.elements.stride;
  const Index depth_stride = transposed ? strip.a.elements.stride : 1;
  const T* const panel = strip.panel;
  for (Index r = 0; r < strip.a.count; ++r) {
    const T* const a = strip.a.elements.data + r * row_stride;
    T* const row = strip.sums[r];
    Vec<T> sums[vectors];
    TRAINKERN_DETAIL_UNROLL
    for (int v = 0; v < vectors; ++v) sums[v] = splat(T{0});
    if (!strip.starts) {
      TRAINKERN_DETAIL_UNROLL
      for (int v = 0; v < vectors; ++v) sums[v] = load(row + v * lanes<T>);
    }
    strip.next_a.fetch();
    strip.next_b.fetch();
    strip.out.fetch();
    for (std::uint64_t mask = strip.masks[r]; mask != 0; mask &= mask - 1) {
      const Index k = static_cast<unsigned>(std::countr_zero(mask));
      const Vec<T> left = splat(a[k * depth_stride]);
      const T* const right = in_register(panel + k * width);
      TRAINKERN_DETAIL_UNROLL
      for (int v = 0; v < vectors; ++v) sums[v] = mul_add(left, load(right + v * lanes<T>), sums[v]);
    }
    TRAINKERN_DETAIL_UNROLL
    for (int v = 0; v < vectors; ++v) store(row + v * lanes<T>, sums[v]);
  }
}

template <int vectors = widest_sparse_tile, class T>
void multiply_sparse_strip(Target target, SparseStrip<T>& strip) {
  if constexpr (vectors > sparse_tile_grain) {
    if (strip.sums.stride < vectors * lanes<T>)
      return multiply_sparse_strip<vectors - sparse_tile_grain>(target, strip);
  }
  if (strip.a.transposed) return multiply_sparse_rows<vectors, true>(strip);
  multiply_sparse_rows<vectors, false>(strip);
}

template <class T>
TRAINKERN_DETAIL_NOINLINE void store_sums(Target /*target*/, Rows<const T> sums, Index rows, Index cols, Rows<T> out,
                                          bool accumulate) {
  for (Index r = 0; r < rows; ++r) {
    for_each_vector<T>(cols, [=, from = sums[r], to = out[r]](Index c, auto count) {
      store(to + c, accumulate ? load(from + c) + load(to + c, count) : load(from + c), count);
    });
  }
}

/// out is cols x rows. The sums have room for a whole strip of whole vectors.
template <class T>
void store_sums_transposed(Target target, Rows<const T> sums, Index rows, Index cols, Rows<T> out, bool accumulate) {
  alignas(cache_line) T memory[widest_sparse_tile * lanes<T> * sparse_strip_rows];
  const Rows<T> staged{.data = memory, .stride = sparse_strip_rows};
  transpose(target, sums, round_up(rows, lanes<T>), round_up(cols, lanes<T>), staged);
  store_sums<T>(target, staged, cols, rows, out, accumulate);
}
