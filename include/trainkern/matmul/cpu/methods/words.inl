// Rounding operands to words. Zeros pad an odd number of terms, and the last vector that is written.

/// Loads up to `count` elements from row[first] on, and zeros for the rest. count may exceed a vector, or be negative.
template <class T>
TRAINKERN_DETAIL_INLINE Vec<T> load_up_to(const T* row, Index first, Index count) {
  if (count >= lanes<T>) return load(row + first);
  return count > 0 ? load(row + first, count) : splat(T{0});
}

/// For terms that lie side by side: row r of `to` gets the words of row r of `from`.
template <class Instructions, class T>
TRAINKERN_DETAIL_NOINLINE void round_along_rows(Rows<const T> from, Index rows, Index terms, Rows<T> to) {
  constexpr Index step = 2 * lanes<T>, rows_ahead = 2;
  for (Index r = 0; r < rows; ++r) {
    const T* const row = from[r];
    T* words = to[r];
    Index k = 0;
    for (; k + step <= terms; k += step, words += lanes<T>) {
      prefetch(row + k, rows_ahead * from.stride * size_of<T>);
      prefetch(row + k + lanes<T>, rows_ahead * from.stride * size_of<T>);
      store_words(Instructions{}, words, load(row + k), load(row + k + lanes<T>));
    }
    if (k == terms) continue;
    store_words(Instructions{}, words, load_up_to(row, k, terms - k),
                load_up_to(row, k + lanes<T>, terms - k - lanes<T>));
  }
}

/// For terms that lie below each other: row k of the panels gets the words of the rows 2k and 2k + 1 of `from`.
template <class Instructions, class T>
TRAINKERN_DETAIL_NOINLINE void round_across_rows(Rows<const T> from, Index terms, const Panels<T> panels) {
  constexpr Index rows_ahead = 4;
  const Index bytes_ahead = rows_ahead * from.stride * size_of<T>;
  for (Index k = 0; 2 * k < terms; ++k) {
    const bool has_second = 2 * k + 1 < terms;
    const T* const first = from[2 * k];
    const T* const second = has_second ? from[2 * k + 1] : first;
    for_each_vector<T>(panels.count, [=, to = panels.row(k)](Index c, auto count) {
      prefetch(first + c, bytes_ahead);
      prefetch(second + c, bytes_ahead);
      const Vec<T> second_terms = has_second ? load(second + c, count) : splat(T{0});
      store(element_of(to, c), words_of(Instructions{}, load(first + c, count), second_terms));
    });
  }
}

/// A transposed operand is rounded into a copy, a vector's length of columns at a time, and its words are transposed.
template <class Instructions, class T>
void round_right(Target target, const Operand<T>& b, const Panels<T> panels) {
  if (!b.transposed) return round_across_rows<Instructions>(b.elements, b.terms, panels);
  constexpr Index stride = spread_stride<T>(max_block_depth);
  alignas(cache_line) T memory[lanes<T> * stride];
  const Rows<T> staged{.data = memory, .stride = stride};
  for (Index top = 0; top < panels.depth; top += max_block_depth) {
    const Index words = std::min(max_block_depth, panels.depth - top), terms = std::min(2 * words, b.terms - 2 * top);
    for (Index c = 0; c < panels.count; c += lanes<T>) {
      const Index cols = std::min(lanes<T>, panels.count - c);
      round_along_rows<Instructions>(b.elements.from(c, 2 * top), cols, terms, staged);
      std::fill(staged[cols], staged[lanes<T>], T{0});
      const Rows<T> to{.data = element_of(panels.row(top), c), .stride = panels.width};
      transpose<T>(target, staged, lanes<T>, words, to);
    }
  }
}

/// `to` has room for whole tiles. A transposed operand goes through panels of a vector's length of words.
template <class Instructions, class T>
void round_left(Target /*target*/, const Operand<T>& a, Rows<T> to) {
  if (!a.transposed) return round_along_rows<Instructions>(a.elements, a.count, a.terms, to);
  constexpr Index most_rows = 256, step = 2 * lanes<T>;
  constexpr Index room = most_rows / tile_cols<T> * spread_stride<T>(lanes<T> * tile_cols<T>);
  alignas(cache_line) T memory[room];
  for (Index top = 0; top < a.count; top += most_rows) {
    const Panels<T> staged{
        .data = memory, .depth = lanes<T>, .count = std::min(most_rows, a.count - top), .width = tile_cols<T>};
    for (Index k = 0; k < a.terms; k += step) {
      if (a.terms - k < step) std::fill_n(memory, staged.size(), T{0});
      round_across_rows<Instructions>(a.elements.from(k, top), std::min(step, a.terms - k), staged);
      for (Index r = 0; r < staged.count; r += lanes<T>)
        transpose_square<T>({.data = element_of(staged.row(0), r), .stride = staged.width}, to.from(top + r, k / 2));
    }
  }
}
