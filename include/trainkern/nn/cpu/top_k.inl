// The scan of top_k.

/// The first of these columns whose score is above the bar or is NaN, or else their end.
template <class T>
Index find_above(Target /*target*/, const T* scores, Range cols, Compute<T> bar) {
  using C = Compute<T>;
  const auto is_above = [=](Index c) { return !(static_cast<C>(scores[c]) <= bar); };
  const Vec<T> just_above = splat(std::nextafter(bar, std::numeric_limits<C>::infinity()));
  constexpr Index vectors = 2, step = vectors * lanes<T>;
  for (Index first = cols.begin; first < cols.end; first += step) {
    if (first + step <= cols.end) {
      Vec<T> found = splat(C{0});
      TRAINKERN_DETAIL_UNROLL
      for (Index i = 0; i < vectors; ++i)
        found = where_less(load(scores + first + i * lanes<T>), just_above, found, splat(C{1}));
      if (less_bits(splat(0U), as<U32>(found)) == 0) continue;
    }
    for (Index c = first; c < std::min(cols.end, first + step); ++c) {
      if (is_above(c)) return c;
    }
  }
  return cols.end;
}
