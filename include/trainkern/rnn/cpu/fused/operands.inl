/// The words that hold the nearest bfloat16 of each lane of the two.
TRAINKERN_DETAIL_INLINE F32 pair_up(F32 first, F32 second) {
  return as<F32>(round_to_high(first) >> 16 | (round_to_high(second) & 0xFFFF0000U));
}

/// The first or the second term of each pair.
TRAINKERN_DETAIL_INLINE F32 term_of(F32 pairs, bool second) {
  return as<F32>(second ? as<U32>(pairs) & 0xFFFF0000U : as<U32>(pairs) << 16);
}

/// Stores the terms from the i-th on in a row of words.
template <bool paired>
TRAINKERN_DETAIL_INLINE void store_terms(float* words, Index i, F32 terms) {
  if constexpr (paired) {
    store(reinterpret_cast<Eigen::bfloat16*>(words) + i, terms);
  } else {
    store(words + i, terms);
  }
}

/// Two rows of a right operand. An odd number of terms ends with a `second` that is null.
struct RowPair {
  const float *first, *second;
};

/// As pack_right_row, for the two rows that make row k of words.
TRAINKERN_DETAIL_INLINE void pack_right_pair(RowPair rows, RowPair coming, Index k, const Panels<float>& panels) {
  for_each_vector<float>(panels.count, [=, to = panels.row(k)](Index c, auto count) {
    prefetch(coming.first, c * size_of<float>);
    prefetch(coming.second, c * size_of<float>);
    const F32 second = rows.second != nullptr ? load(rows.second + c, count) : splat(0.0F);
    store(element_of(to, c), pair_up(load(rows.first + c, count), second));
  });
}

/// As pack_right, for `terms` terms that become pairs.
template <class T>
TRAINKERN_DETAIL_NOINLINE void pack_right_pairs(Target /*target*/, Rows<const T> from, Index terms,
                                                const Panels<T> panels) {
  const auto pair = [&](Index k) {
    return RowPair{.first = from[2 * k], .second = 2 * k + 1 < terms ? from[2 * k + 1] : nullptr};
  };
  for (Index k = 0; k < panels.depth; ++k) pack_right_pair(pair(k), pair(std::min(k + 2, panels.depth - 1)), k, panels);
}

/// The same for a transposed operand, a vector's length of columns at a time.
template <class T>
TRAINKERN_DETAIL_NOINLINE void pack_right_pairs_transposed(Target target, Rows<const T> from, Index terms,
                                                           const Panels<T> panels) {
  constexpr Index stride = spread_stride<T>(max_block_depth);
  alignas(cache_line) T memory[lanes<T> * stride];
  const Rows<T> staged{.data = memory, .stride = stride};
  for (Index first = 0; first < panels.count; first += lanes<T>) {
    for (Index c = 0; c < lanes<T>; ++c) {
      if (first + c < panels.count) {
        for_each_vector<T>(terms, [=, column = from[first + c]](Index k, auto count) {
          store_terms<true>(staged[c], k, load(column + k, count));
        });
      } else {
        std::fill_n(staged[c], panels.depth, T{0});
      }
    }
    const Rows<T> to{.data = element_of(panels.row(0), first), .stride = panels.width};
    transpose<T>(target, staged, lanes<T>, panels.depth, to);
  }
}
