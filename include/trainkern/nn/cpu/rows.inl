// Sums along a row.

/// add(i, count, sums) adds the terms of one vector of a row to `n` sums. Returns their totals.
///
/// More than one chain of sums pays where a term takes less time than an addition's latency.
template <class T, std::size_t n, std::size_t chains = 1, class Add>
TRAINKERN_DETAIL_INLINE std::array<double, n> sums_along_row(Index size, Add add) {
  constexpr Index step = Index{chains} * lanes<T>;
  std::array<double, n> totals{};
  for (Index first = 0; first < size; first += longest_narrow_sum) {
    const Index end = std::min(size, first + longest_narrow_sum);
    Vec<T> sums[chains][n];
    TRAINKERN_DETAIL_UNROLL
    for (std::size_t j = 0; j < chains * n; ++j) sums[j / n][j % n] = splat(Compute<T>{0});
    Index done = first;
    if constexpr (chains > 1) {
      for (; done + step <= end; done += step) {
        TRAINKERN_DETAIL_UNROLL
        for (std::size_t j = 0; j < chains; ++j) add(done + static_cast<Index>(j) * lanes<T>, Whole{}, sums[j]);
      }
      TRAINKERN_DETAIL_UNROLL
      for (std::size_t j = n; j < chains * n; ++j) sums[0][j % n] = sums[0][j % n] + sums[j / n][j % n];
    }
    for_each_vector<T>(end - done, [&](Index i, auto count) { add(done + i, count, sums[0]); });
    TRAINKERN_DETAIL_UNROLL
    for (std::size_t j = 0; j < n; ++j) totals[j] += total_of_lanes(sums[0][j])[0];
  }
  return totals;
}

/// The sum of term(i, count) over a row.
template <class T, std::size_t chains = 1, class Term>
TRAINKERN_DETAIL_INLINE double sum_along_row(Index size, Term term) {
  const auto add = [=](Index i, auto count, Vec<T>* sums) { sums[0] = sums[0] + term(i, count); };
  return sums_along_row<T, 1, chains>(size, add)[0];
}
