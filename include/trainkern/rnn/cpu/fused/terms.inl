/// The record to fetch while term k is packed. Records lie too far apart for the CPU to see the next one coming.
TRAINKERN_DETAIL_INLINE const float* coming_record(const Term* terms, Index k, Index depth) {
  constexpr Index distance = 8;
  return terms[std::min(k + distance, depth - 1)].record;
}

/// Packs what the records hold at `offset`, through the mask if there is one. `staged` has left_pack_terms rows.
template <class T>
void pack_left_terms(Target target, const Term* terms, Index offset, const MaskRows mask, Rows<T> staged,
                     const Panels<T> panels) {
  for (Index top = 0; top < panels.depth; top += left_pack_terms) {
    const Index bottom = std::min(panels.depth, top + left_pack_terms);
    for (Index k = top; k < bottom; ++k) {
      const T* const coming = coming_record(terms, k, panels.depth) + offset;
      T* const to = staged[k - top];
      for_each_passed(mask, terms[k].sample, terms[k].record + offset, panels.count,
                      [=](Index i, auto /*count*/, F32 v) {
                        prefetch(coming + i);
                        store(to + i, v);
                      });
    }
    pack_left(target, staged.data, staged.stride, {top, bottom}, panels);
  }
}

template <class T>
void pack_right_terms(Target /*target*/, const Term* terms, Index offset, const Panels<T> panels) {
  for (Index k = 0; k < panels.depth; ++k)
    pack_right_row(terms[k].record + offset, coming_record(terms, k, panels.depth) + offset, k, panels);
}
