// The largest magnitude in an array.

/// NaN if any element is.
template <class C>
TRAINKERN_DETAIL_NOINLINE C largest_magnitude(Target /*target*/, const C* values, Index count) {
  constexpr Index chains = 4;  // independent, so that their latencies overlap
  constexpr Index step = chains * lanes<C>;
  constexpr Index prefetch_bytes_ahead = 64 * cache_line;
  Vec<C> largest[chains], sums[chains];  // a comparison loses NaN, and a sum of magnitudes keeps it
  const auto take = [&](Index chain, Vec<C> value) {
    largest[chain] = larger(largest[chain], magnitude<C>(value));
    sums[chain] = sums[chain] + magnitude<C>(value);
  };
  TRAINKERN_DETAIL_UNROLL
  for (Index chain = 0; chain < chains; ++chain) largest[chain] = sums[chain] = splat(C{0});

  const C* const end = values + count;
  for (; end - values >= step; values += step) {
    TRAINKERN_DETAIL_UNROLL
    for (Index byte = 0; byte < step * size_of<C>; byte += cache_line) prefetch(values, prefetch_bytes_ahead + byte);
    TRAINKERN_DETAIL_UNROLL
    for (Index chain = 0; chain < chains; ++chain) take(chain, load(values + chain * lanes<C>));
  }
  for_each_vector<C>(end - values, [&](Index i, auto part) { take(0, load(values + i, part)); });

  const C sum = sum_lanes<C>((sums[0] + sums[1]) + (sums[2] + sums[3]));
  if (std::isnan(sum)) return sum;
  C staged[lanes<C>];
  store(staged, larger(larger(largest[0], largest[1]), larger(largest[2], largest[3])));
  return *std::max_element(staged, staged + lanes<C>);
}
