/// Calls take(i, count, v) for each vector of a row, which passes through a sample's row of the mask if there is one.
template <class T, class Take>
TRAINKERN_DETAIL_INLINE void for_each_passed(const MaskRows& mask, Index sample, const T* row, Index size, Take take) {
  if (mask.words != nullptr) return for_each_masked(mask, sample, row, size, take);
  for_each_vector<T>(size, [=](Index i, auto count) { take(i, count, load(row + i, count)); });
}

/// The same for a row that holds the kept elements alone.
template <class T, class Take>
TRAINKERN_DETAIL_INLINE void for_each_expanded(const MaskRows& mask, Index sample, const T* kept, Index size,
                                               Take take) {
  const F32 scale = splat_as<float>(mask.scale);
  for_each_vector<T>(size, [&](Index i, auto count) {
    const unsigned bits = kept_lanes(mask, sample, i);
    take(i, count, expand(load(kept), bits) * scale);
    kept += std::popcount(bits);
  });
}

/// Makes one row of a left operand, whose last word is filled up with zero. Starts to fetch the row `coming`.
template <bool paired, class T>
TRAINKERN_DETAIL_INLINE void make_operand_row(const Masking& masking, Index sample, const T* row, const T* coming,
                                              Index size, float* words) {
  const MaskRows mask = MaskAccess::rows(masking.mask);
  if (!masking.compact) {
    return for_each_passed(mask, sample, row, size, [=](Index i, auto /*count*/, F32 v) {
      prefetch(coming + i);
      store_terms<paired>(words, i, v);
    });
  }
  const F32 scale = splat_as<float>(mask.scale);
  Index place = 0;
  for_each_vector<T>(size, [&](Index i, auto count) {
    prefetch(coming + i);
    const unsigned bits = kept_lanes(mask, sample, i);
    store_terms<paired>(words, place, compress(load(row + i, count) * scale, bits));
    place += std::popcount(bits);
  });
  store_terms<paired>(words, place, splat(0.0F));
}

template <bool paired, class From>
void make_operand_rows(Target /*target*/, const Records& records, const OperandTransfer<From>& job) {
  for (Index r = 0; r < records.count; ++r) {
    const Place place = records.places[r];
    const Index coming = std::min(r + 2, records.count - 1);
    make_operand_row<paired>(job.masking, place.sample, job.from(r, place), job.from(coming, records.places[coming]),
                             job.size, job.to[r]);
  }
}

template <bool accumulate, class From, class To>
void transfer_rows(Target /*target*/, const Records& records, const Transfer<From, To>& job) {
  const MaskRows mask = MaskAccess::rows(job.masking.mask);
  const Index size = job.size;
  for (Index r = 0; r < records.count; ++r) {
    const Place place = records.places[r];
    // Rows of a tape or a sequence lie too far apart for the CPU to see the next one coming.
    const Index next = std::min(r + 2, records.count - 1);
    const auto put = [to = job.to(r, place), next_to = job.to(next, records.places[next]),
                      next_from = job.from(next, records.places[next])](Index i, auto count, F32 v) {
      prefetch(next_to + i);
      prefetch(next_from, i * size_of<From>);
      store(to + i, accumulate ? load(to + i, count) + v : v, count);
    };
    if (job.masking.compact) {
      for_each_expanded(mask, place.sample, job.from(r, place), size, put);
    } else {
      for_each_passed(mask, place.sample, job.from(r, place), size, put);
    }
  }
}
