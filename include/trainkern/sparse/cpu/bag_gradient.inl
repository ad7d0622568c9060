// The copy of a d_out that many tables share.

/// to = from. Returns the sums of the magnitudes, lane by lane.
template <class C, class D>
TRAINKERN_DETAIL_INLINE Vec<C> copy_and_bound(C* to, const D* from, Index cols, bool streaming) {
  Vec<C> sum = splat(C{0});
  for_each_vector<C>(cols, [&](Index c, auto count) {
    const Vec<C> value = load(from + c, count);
    if (streaming) {
      stream_out(to + c, value);
    } else {
      store(to + c, value, count);
    }
    sum = sum + magnitude<C>(value);
  });
  return sum;
}

/// Copies each table's columns of some rows of d_out to that table's own rows.
///
/// Returns a bound on the magnitudes that it copied, or NaN if there was one.
template <class C, class D>
C copy_columns(Target /*target*/, const MatrixView<const D> d_out, const Range bags,
               const std::span<const TableColumns<C>> tables) {
  constexpr Index block = 8;  // of bags, so that each table's part is written in runs of several lines
  // A large copy would push the tables' rows out of the cache, between their lookup and their update.
  const bool is_large = outruns_caches(2 * d_out.size() * size_of<C>);
  Vec<C> largest = splat(C{0}), total = splat(C{0});  // a comparison loses NaN, and a sum keeps it
  for (Index first = bags.begin; first < bags.end; first += block) {
    for (const auto [first_col, cols, rows] : tables) {
      const bool streaming = is_large && cols % lanes<C> == 0;
      for (Index bag = first; bag < std::min(first + block, bags.end); ++bag) {
        if (bag + block < bags.end)
          prefetch_table_row<CacheLevel::second>(row_data(d_out, bag + block) + first_col, cols);
        const Vec<C> sum = copy_and_bound(rows + bag * cols, row_data(d_out, bag) + first_col, cols, streaming);
        largest = larger(largest, sum);
        total = total + sum;
      }
    }
  }
  if (is_large) finish_streaming();
  const C checked_total = sum_lanes<C>(total);
  return std::isnan(checked_total) ? checked_total : sum_lanes<C>(largest);
}
