// Work across the lanes of a vector. Sums go by halves, so they take few steps and have a fixed order.

template <class V>
inline constexpr std::size_t lane_count = sizeof(V) / sizeof(std::declval<V&>()[0]);

/// Adds the neighbouring runs of `run` lanes, in a and in b. The sums of the two take turns.
template <std::size_t run, class V>
TRAINKERN_DETAIL_INLINE V add_runs(V a, V b) {
  return interleave<run, 0>(a, b) + interleave<run, 1>(a, b);
}

/// The sum of the lanes, in every lane.
template <class V, std::size_t run = 1>
TRAINKERN_DETAIL_INLINE V total_of_lanes(V v) {
  if constexpr (run == lane_count<V>) {
    return v;
  } else {
    return total_of_lanes<V, 2 * run>(add_runs<run>(v, v));
  }
}

/// The largest lane, in every lane. NaN may be skipped.
template <class V, std::size_t run = 1>
TRAINKERN_DETAIL_INLINE V largest_of_lanes(V v) {
  if constexpr (run == lane_count<V>) {
    return v;
  } else {
    return largest_of_lanes<V, 2 * run>(larger(interleave<run, 0>(v, v), interleave<run, 1>(v, v)));
  }
}

/// Adds up `count` vectors side by side, each of which holds the parts of `run` sums in turn, to one with those of
/// count * run sums. Once that is the number of lanes, each lane is a whole sum.
template <std::size_t count, std::size_t run, class V>
TRAINKERN_DETAIL_INLINE V merge_sums(const V* vectors) {
  if constexpr (count == 1) {
    return vectors[0];
  } else {
    constexpr std::size_t half = count / 2;
    return add_runs<half * run>(merge_sums<half, run>(vectors), merge_sums<half, run>(vectors + half));
  }
}

/// Exchanges the rows and columns of as many vectors as one has lanes.
template <class V, std::size_t run = 1>
TRAINKERN_DETAIL_INLINE void transpose_vectors(V* vectors) {
  if constexpr (run < lane_count<V>) {
    TRAINKERN_DETAIL_UNROLL
    for (std::size_t pair = 0; pair < lane_count<V> / 2; ++pair) {
      const std::size_t upper = pair / run * 2 * run + pair % run;
      const V a = vectors[upper], b = vectors[upper + run];
      vectors[upper] = interleave<run, 0>(a, b);
      vectors[upper + run] = interleave<run, 1>(a, b);
    }
    transpose_vectors<V, 2 * run>(vectors);
  }
}

/// v in the first `count` lanes, and `rest` in the others.
template <class C>
TRAINKERN_DETAIL_INLINE Vec<C> fill_past(Index count, Vec<C> v, Vec<C> rest) {
  static constexpr C numbers[]{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  static_assert(sizeof numbers >= sizeof v);
  return where_less(load(numbers), splat(static_cast<C>(count)), v, rest);
}

template <class C>
TRAINKERN_DETAIL_INLINE Vec<C> fill_past(Whole /*count*/, Vec<C> v, Vec<C> /*rest*/) {
  return v;
}

/// Moves the lanes whose bits are set to the front, in order, and leaves the others unspecified. No bit lies past
/// the last lane. An instruction set may overload this and the next.
template <class V>
TRAINKERN_DETAIL_INLINE V compress(V v, unsigned bits) {
  std::remove_cvref_t<decltype(v[0])> staged[lane_count<V>]{};
  unsigned place = 0;
  TRAINKERN_DETAIL_UNROLL
  for (std::size_t lane = 0; lane < lane_count<V>; ++lane) {
    staged[place] = v[lane];
    place += bits >> lane & 1U;
  }
  return load(staged);
}

/// The reverse: spreads the first lanes over those whose bits are set, and zeroes the others.
template <class V>
TRAINKERN_DETAIL_INLINE V expand(V v, unsigned bits) {
  V spread = v;
  unsigned place = 0;
  TRAINKERN_DETAIL_UNROLL
  for (std::size_t lane = 0; lane < lane_count<V>; ++lane) {
    spread[lane] = v[place];
    place += bits >> lane & 1U;
  }
  return keep(spread, bits);
}

/// Lane i becomes function(lane i).
template <class C, class Function>
TRAINKERN_DETAIL_INLINE Vec<C> each_lane(Vec<C> v, Function function) {
  C staged[lanes<C>];
  store(staged, v);
  for (C& value : staged) value = function(value);
  return load(staged);
}
