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

/// Calls body(vectors, c, count) for panels of a row that fit the registers: `vectors` vectors from column c on.
///
/// `vectors` is an integral_constant. It takes each of the widths in turn, as often as it fits, and then 1. Pass count
/// on to load and store.
template <class C, Index width = 1, Index... widths, class Body>
TRAINKERN_DETAIL_INLINE void for_each_panel(Index cols, Body body, Index c = 0) {
  constexpr std::integral_constant<Index, width> vectors{};
  for (; c + width * lanes<C> <= cols; c += width * lanes<C>) body(vectors, c, Whole{});
  if constexpr (width > 1) {
    for_each_panel<C, widths...>(cols, body, c);
  } else if (c < cols) {
    body(vectors, c, cols - c);
  }
}
