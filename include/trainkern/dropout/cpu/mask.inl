// Drawing a patch of a stored mask, and applying a row of one.

/// Sets the bits of the kept elements of a patch. `words` starts at row 0 and is zero beforehand.
template <class Word>
void draw_mask(Target /*target*/, const MaskRule& rule, Patch patch, Word* words, Index words_per_row) {
  Draws draws(rule);
  const U32 threshold = splat(rule.threshold);
  for (Index r = patch.rows.begin; r < patch.rows.end; ++r) {
    Word* const row = words + r * words_per_row;
    const auto no_prefetch = [](Index /*c*/) { return [](int /*pause*/) {}; };
    draws.for_each_run(r, patch.cols, no_prefetch, [&](Index c, Index size, const std::uint16_t* values) {
      for (Index i = 0; i < size; i += lanes<float>) {
        const unsigned wanted = (1U << std::min(lanes<float>, size - i)) - 1;
        const unsigned kept_bits = ~less_bits(load(values + i), threshold) & wanted;
        const std::uint64_t kept = std::uint64_t{kept_bits} << ((c + i) % mask_word_bits);
        Word* const word = row + (c + i) / mask_word_bits;
        word[0] |= low_word(kept);
        if (high_word(kept) != 0) word[1] |= high_word(kept);
      }
    });
  }
}

/// Calls take(i, count, v) for each vector of x, where v is the mask's scale times the elements that its row r keeps.
template <class X, class Take>
TRAINKERN_DETAIL_INLINE void for_each_masked(const MaskRows& mask, Index r, const X* x, Index size, Take take) {
  const std::uint32_t* words = mask.words + r * mask.stride;
  const Vec<X> scale = splat(static_cast<Compute<X>>(mask.scale));
  Index done = 0;
  for (; done + mask_word_bits <= size; done += mask_word_bits) {
    const unsigned bits = *words++;
    TRAINKERN_DETAIL_UNROLL_BY_4
    for (int i = 0; i < mask_word_bits; i += int{lanes<X>})
      take(done + i, Whole{}, keep(load(x + done + i) * scale, bits, i));
  }
  for_each_vector<X>(size - done, [=](Index i, auto count) {
    take(done + i, count, keep(load(x + done + i, count) * scale, *words >> i));
  });
}

/// Bit i tells whether the mask keeps element (r, c + i), for each lane i. c starts a vector of T.
template <class T>
TRAINKERN_DETAIL_INLINE unsigned kept_lanes(const MaskRows& mask, Index r, Index c) {
  const auto column = static_cast<std::size_t>(c);
  const std::uint32_t* const words = mask.words + r * mask.stride;
  constexpr unsigned all_lanes = (1U << lanes<T>)-1;
  return (words[column / mask_word_bits] >> (column % mask_word_bits)) & all_lanes;
}

template <class X, class Out>
void apply_mask(Target /*target*/, MaskRows mask, Index r, const X* x, Out* out, Index size) {
  for_each_masked(mask, r, x, size, [out](Index i, auto count, Vec<X> v) { store(out + i, v, count); });
}
