/// The rows of a packing are short pieces, which the hardware prefetcher misses. They are fetched this many ahead.
inline constexpr Index kept_rows_ahead = 4;

template <class T>
void pack_kept_rows(Target /*target*/, const KeptPacking<T>& job, std::span<const Index> kept) {
  const auto row = [&](Index k) { return job.from_layout.row(job.from, kept.data()[std::min(k, job.rows.end - 1)]); };
  for (Index k = job.rows.begin; k < job.rows.end; ++k) {
    const PanelRow<const T> from = row(k), coming = row(k + kept_rows_ahead);
    const PanelRow<T> to = job.to_layout.row(job.to, k);
    for (Index c = 0; c < job.to_layout.cols(); c += lanes<T>) {
      prefetch<CacheLevel::second>(element_of(coming, c));
      store(element_of(to, c), load(element_of(from, c)));
    }
  }
}

/// The first or the second term of each word, in the high half.
TRAINKERN_DETAIL_INLINE F32 term_of(F32 words, bool second) {
  return second ? second_terms(words) : first_terms(words);
}

/// The same for words of two terms. Kept terms find new partners.
template <class T>
void pack_kept_pairs(Target /*target*/, const KeptPacking<T>& job, std::span<const Index> kept) {
  for (Index k = job.rows.begin; k < job.rows.end; ++k) {
    const bool has_second = 2 * k + 1 < std::ssize(kept);
    const Index first = kept.data()[2 * k], second = has_second ? kept.data()[2 * k + 1] : first;
    const PanelRow<const T> first_row = job.from_layout.row(job.from, first / 2);
    const PanelRow<const T> second_row = job.from_layout.row(job.from, second / 2);
    const PanelRow<T> to = job.to_layout.row(job.to, k);
    for (Index c = 0; c < job.to_layout.cols(); c += lanes<T>) {
      const U32 low = as<U32>(term_of(load(element_of(first_row, c)), first % 2 == 1)) >> 16;
      const U32 high = as<U32>(term_of(load(element_of(second_row, c)), second % 2 == 1));
      store(element_of(to, c), as<F32>(has_second ? low | high : low));
    }
  }
}

/// `staged` has operand_stride() for a row of `from`.
template <class T>
void pack_kept_columns(Target /*target*/, const KeptPacking<T>& job, const DropoutMask& mask, T* staged) {
  const MaskRows bits = MaskAccess::rows(&mask);
  const Index cols = job.from_layout.cols();
  for (Index k = job.rows.begin; k < job.rows.end; ++k) {
    const PanelRow<const T> from = job.from_layout.row(job.from, k);
    Index count = 0;
    for (Index c = 0; c < cols; c += lanes<T>) {
      prefetch<CacheLevel::second>(element_of(from, c), kept_rows_ahead * tile_cols<T> * size_of<T>);
      const unsigned kept = kept_lanes<T>(bits, 0, c);
      store(staged + count, compress(load(element_of(from, c)), kept));
      count += std::popcount(kept);
    }
    store(staged + count, splat(T{0}));
    const PanelRow<T> to = job.to_layout.row(job.to, k);
    for (Index c = 0; c < count; c += lanes<T>) store(element_of(to, c), load(staged + c));
  }
}
