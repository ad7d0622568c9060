// Arithmetic on whole rows.

/// to = from, in the type of `to`.
template <class To, class From>
TRAINKERN_DETAIL_INLINE void copy_row(To* to, const From* from, Index cols) {
  for_each_vector<To>(cols, [&](Index c, auto count) { store(to + c, load(from + c, count), count); });
}

/// to += factor * from. A factor of 1 gives the bits of a plain sum.
template <class C, class From>
TRAINKERN_DETAIL_INLINE void add_row(C* to, const From* from, C factor, Index cols) {
  const Vec<C> scale = splat(factor);
  for_each_vector<C>(cols, [&](Index c, auto count) {
    store(to + c, mul_add(scale, load(from + c, count), load(to + c, count)), count);
  });
}
