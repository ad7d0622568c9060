// Masks of a bit an element: drawing them, and applying a row of one.

/// Sets the bits of the kept elements of a patch. `words` starts at row 0 and is zero beforehand.
template <class Word>
void draw_mask(Target /*target*/, const MaskRule& rule, Patch patch, Word* words, Index words_per_row) {
  Draws draws(rule);
  const U32 threshold = splat(rule.threshold);
  for (Index r = patch.rows.begin; r < patch.rows.end; ++r) {
    Word* const row = words + r * words_per_row;
    draws.for_each_run(r, patch.cols, [&](Index c, Index size, const std::uint16_t* values) {
      for (Index i = 0; i < size; i += lanes<float>) {
        const unsigned wanted = (1U << std::min(lanes<float>, size - i)) - 1;
        const std::uint64_t kept = std::uint64_t{~less_bits(load(values + i), threshold) & wanted}
                                   << (c + i) % mask_word_bits;
        Word* const word = row + (c + i) / mask_word_bits;
        word[0] |= low_word(kept);
        if (high_word(kept) != 0) word[1] |= high_word(kept);
      }
    });
  }
}

/// The mask's scale times the kept lanes of v, which holds the elements from i on.
template <class T>
TRAINKERN_DETAIL_INLINE Vec<T> masked(Vec<T> v, MaskRow mask, Index i) {
  const auto bit = static_cast<std::size_t>(i);
  return keep(v * splat(static_cast<Compute<T>>(mask.scale)),
              mask.words[bit / mask_word_bits] >> bit % mask_word_bits);
}

template <class X, class Out>
void apply_mask(Target /*target*/, MaskRow mask, const X* x, Out* out, Index size) {
  for_each_vector<X>(
      size, [=](Index i, auto count) { store(out + i, masked<X>(load(x + i, count), mask, i), count); });
}
