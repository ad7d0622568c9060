/// As for_each_masked, for a row that holds the kept elements alone.
template <class T, class Take>
TRAINKERN_DETAIL_INLINE void for_each_expanded(const MaskRows& mask, Index sample, const T* kept, Index size,
                                               Take take) {
  const Vec<T> scale = splat_as<Compute<T>>(mask.scale);
  for_each_vector<T>(size, [&](Index i, auto count) {
    const unsigned bits = kept_lanes<T>(mask, sample, i);
    take(i, count, expand(load(kept), bits) * scale);
    kept += std::popcount(bits);
  });
}

/// Makes one row of a left operand. Prefetches the memory `bytes_ahead` past the row.
template <class T>
TRAINKERN_DETAIL_INLINE void make_operand_row(const Masking& masking, Index sample, const T* row, Index bytes_ahead,
                                              Index size, Compute<T>* to) {
  const MaskRows mask = masking.mask;
  const auto put = [=](Index i, auto /*count*/, Vec<T> v) {
    prefetch(row + i, bytes_ahead);
    store(to + i, v);
  };
  if (mask.words == nullptr)
    return for_each_vector<T>(size, [=](Index i, auto count) { put(i, count, load(row + i, count)); });
  if (!masking.compact) return for_each_masked(mask, sample, row, size, put);
  const Vec<T> scale = splat_as<Compute<T>>(mask.scale);
  Index place = 0;
  for_each_vector<T>(size, [&](Index i, auto count) {
    prefetch(row + i, bytes_ahead);
    const unsigned bits = kept_lanes<T>(mask, sample, i);
    store(to + place, compress(load(row + i, count) * scale, bits));
    place += std::popcount(bits);
  });
}

template <class From>
void make_operand_rows(Target /*target*/, Places places, const OperandTransfer<From> job) {
  for (Index r = 0; r < std::ssize(places); ++r) {
    const Place place = places.data()[r];
    make_operand_row(job.masking, place.sample, job.from(r, place), job.from.prefetch_distance(), job.size, job.to[r]);
  }
}

template <class From, class To>
void transfer_rows(Target /*target*/, Places places, const Transfer<From, To> job) {
  const Index from_ahead = job.from.prefetch_distance(), to_ahead = job.to.prefetch_distance();
  for (Index r = 0; r < std::ssize(places); ++r) {
    const Place place = places.data()[r];
    const From* const from = job.from(r, place);
    const auto put = [=, to = job.to(r, place), accumulate = job.accumulate, has_room = job.to_has_room](
                         Index i, auto count, Vec<From> v) {
      prefetch(from, i * size_of<From> + from_ahead);
      prefetch(to + i, to_ahead);
      if (std::is_same_v<decltype(count), Whole> || has_room) return store(to + i, accumulate ? load(to + i) + v : v);
      store(to + i, accumulate ? load(to + i, count) + v : v, count);
    };
    if (job.masking.mask.words == nullptr) {
      for_each_vector<From>(job.size, [=](Index i, auto count) { put(i, count, load(from + i, count)); });
    } else if (job.masking.compact) {
      for_each_expanded(job.masking.mask, place.sample, from, job.size, put);
    } else {
      for_each_masked(job.masking.mask, place.sample, from, job.size, put);
    }
  }
}
