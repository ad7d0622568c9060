/// Copies some terms of a left operand to rows of their own, through the mask.
template <class T>
TRAINKERN_DETAIL_NOINLINE void stage_terms(Target /*target*/, const LeftTerms<T>& job, Range some) {
  const auto [terms, size, masking, staged] = job;
  for (Index k = some.begin; k < some.end; ++k) {
    const Index bytes_ahead = (terms.to_prefetch(k) - terms[k]) * size_of<T>;
    make_operand_row(masking, terms.terms[k].sample, terms[k], bytes_ahead, size, staged[k - some.begin]);
  }
}

template <class T>
void pack_right_terms(Target /*target*/, const Terms<T> terms, const Panels<T> panels) {
  for (Index k = 0; k < terms.count; ++k) pack_right_row(terms[k], terms.to_prefetch(k), k, panels);
}

/// The same for words of two terms.
template <class T>
void pack_right_pairs(Target /*target*/, const Terms<T> terms, const Panels<T> panels) {
  for (Index k = 0; k < terms.count; k += 2) {
    const T *const first = terms[k], *const second = k + 1 < terms.count ? terms[k + 1] : nullptr;
    const T *const next_first = terms.to_prefetch(k), *const next_second = terms.to_prefetch(k + 1);
    for_each_vector<T>(panels.count, [=, to = panels.row(k / 2)](Index c, auto count) {
      prefetch(next_first + c);
      prefetch(next_second + c);
      const Vec<T> second_terms = second != nullptr ? load(second + c, count) : splat(T{0});
      store(element_of(to, c), words_of(SoftwareBf16{}, load(first + c, count), second_terms));
    });
  }
}
