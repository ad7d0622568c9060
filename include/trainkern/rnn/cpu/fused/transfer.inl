/// Calls take(i, count, v) for each vector of a row, which passes through a sample's row of the mask if there is one.
template <class Take>
TRAINKERN_DETAIL_INLINE void for_each_passed(const MaskRows& mask, Index sample, const float* row, Index size,
                                             Take take) {
  if (mask.words != nullptr) return for_each_masked(mask, sample, row, size, take);
  for_each_vector<float>(size, [=](Index i, auto count) { take(i, count, load(row + i, count)); });
}

template <bool accumulate>
void transfer_rows(Target /*target*/, const Records& records, const Transfer& job) {
  const MaskRows mask = MaskAccess::rows(job.mask);
  const Index size = job.size;
  for (Index r = 0; r < records.count; ++r) {
    const Place place = records.places[r];
    float* const to = job.to(r, place);
    for_each_passed(mask, place.sample, job.from(r, place), size, [to](Index i, auto count, F32 v) {
      store(to + i, accumulate ? load(to + i, count) + v : v, count);
    });
  }
}
