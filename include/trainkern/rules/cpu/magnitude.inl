// The largest magnitude in an array.

/// NaN if any element is.
template <class C>
TRAINKERN_DETAIL_NOINLINE C largest_magnitude(Target /*target*/, const C* values, Index count) {
  // Each chain reads a quarter of the array: their latencies overlap, and the CPU fetches four streams sooner than one.
  constexpr Index chains = 4;
  constexpr Index bytes_ahead = 16 * cache_line;
  Vec<C> largest[chains], sums[chains];  // a comparison loses NaN, and a sum of magnitudes keeps it
  const auto take = [&](Index chain, Vec<C> value) {
    largest[chain] = larger(largest[chain], magnitude<C>(value));
    sums[chain] = sums[chain] + magnitude<C>(value);
  };
  TRAINKERN_DETAIL_UNROLL
  for (Index chain = 0; chain < chains; ++chain) largest[chain] = sums[chain] = splat(C{0});

  const Index quarter = count / (chains * lanes<C>)*lanes<C>;
  for (Index i = 0; i < quarter; i += lanes<C>) {
    TRAINKERN_DETAIL_UNROLL
    for (Index chain = 0; chain < chains; ++chain) {
      prefetch(values + chain * quarter + i, bytes_ahead);
      take(chain, load(values + chain * quarter + i));
    }
  }
  const C* const rest = values + chains * quarter;
  for_each_vector<C>(count - chains * quarter, [&](Index i, auto part) { take(0, load(rest + i, part)); });

  const C sum = sum_lanes<C>((sums[0] + sums[1]) + (sums[2] + sums[3]));
  if (std::isnan(sum)) return sum;
  C staged[lanes<C>];
  store(staged, larger(larger(largest[0], largest[1]), larger(largest[2], largest[3])));
  return *std::max_element(staged, staged + lanes<C>);
}
