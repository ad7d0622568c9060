template <bool paired, class T = float>
void pack_left_words(Target target, const LeftTerms& job) {
  const auto [terms, size, masking, staged, panels] = job;
  const Index per_word = paired ? 2 : 1;
  for (Index top = 0; top < panels.depth; top += left_pack_terms) {
    const Index bottom = std::min(panels.depth, top + left_pack_terms), first = top * per_word;
    for (Index k = first; k < std::min(terms.count, bottom * per_word); ++k) {
      const Index bytes_ahead = (terms.coming(k) - terms[k]) * size_of<T>;
      make_operand_row<false>(masking, terms.terms[k].sample, terms[k], bytes_ahead, size, staged[k - first]);
    }
    if constexpr (paired) {
      for (Index k = 0; k < bottom - top; ++k) {
        const bool has_second = first + 2 * k + 1 < terms.count;
        for (Index i = 0; i < panels.count; i += lanes<T>)
          store(staged[k] + i,
                pair_up(load(staged[2 * k] + i), has_second ? load(staged[2 * k + 1] + i) : splat(T{0})));
      }
    }
    pack_left(target, staged.data, staged.stride, {top, bottom}, panels);
  }
}

template <bool paired, class T>
void pack_right_words(Target /*target*/, const Terms terms, const Panels<T> panels) {
  if constexpr (paired) {
    for (Index k = 0; k < terms.count; k += 2)
      pack_right_pair({terms[k], k + 1 < terms.count ? terms[k + 1] : nullptr}, {terms.coming(k), terms.coming(k + 1)},
                      k / 2, panels);
  } else {
    for (Index k = 0; k < terms.count; ++k) pack_right_row(terms[k], terms.coming(k), k, panels);
  }
}
