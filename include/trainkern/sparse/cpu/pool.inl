// Pooled lookups. A bag's sum stays in registers, so a 16-bit result is rounded once.

/// Which position's row to fetch while that of another is read.
struct Lookahead {
  Index distance, last_position;

  [[nodiscard]] TRAINKERN_DETAIL_INLINE Index from(Index i) const { return std::min(i + distance, last_position); }
};

/// Pools `vectors` vectors of the columns from c on, for some positions of one bag. Returns how many were not skipped.
template <bool takes_max, Index vectors, class T, class Bags, class Count, class V>
TRAINKERN_DETAIL_INLINE Index pool_run(const MatrixView<const T>& table, const Bags& bags, Range bag, Lookahead ahead,
                                       Index c, Count count, V* pooled) {
  using C = Compute<T>;
  constexpr Index bytes = vectors * lanes<C> * size_of<T>;
  TRAINKERN_DETAIL_UNROLL
  for (Index v = 0; v < vectors; ++v) pooled[v] = splat(C{0});
  Index counted = 0;
  for (Index i = bag.begin; i < bag.end; ++i) {
    const Index coming = std::max<Index>(bags.ids[ahead.from(i)], 0);
    const Index coming_byte = (coming * table.row_stride() + c) * size_of<T>;
    TRAINKERN_DETAIL_UNROLL
    for (Index byte = 0; byte < bytes; byte += cache_line)
      prefetch<CacheLevel::second>(table.data(), coming_byte + byte);
    if (c + vectors * lanes<C> >= table.cols())
      prefetch<CacheLevel::second>(table.data(), coming_byte + (table.cols() - c) * size_of<T> - 1);
    if (bags.skips(i)) continue;

    const T* const row = row_data(table, bags.ids[i]) + c;
    const Vec<C> weight = splat(bags.weight(i));
    TRAINKERN_DETAIL_UNROLL
    for (Index v = 0; v < vectors; ++v) {
      const Vec<C> value = load(row + v * lanes<C>, count);
      if constexpr (takes_max) {
        pooled[v] = counted == 0 ? value : larger(pooled[v], value);
      } else {
        pooled[v] = mul_add(weight, value, pooled[v]);
      }
    }
    ++counted;
  }
  return counted;
}

/// The same for a whole bag, into its row of out.
template <Pool pool, Index vectors, class T, class Out, class Bags, class Count>
TRAINKERN_DETAIL_INLINE void pool_columns(const MatrixView<const T>& table, const Bags& bags, Range bag,
                                          Lookahead ahead, Index c, Count count, Out* to) {
  using C = Compute<T>;
  Vec<C> pooled[vectors];
  Index counted = 0;
  if constexpr (pool == Pool::long_sum) {
    for (Index v = 0; v < vectors; ++v) pooled[v] = splat(C{0});
    for (Index first = bag.begin; first < bag.end; first += longest_run) {
      Vec<C> run[vectors];
      counted +=
          pool_run<false, vectors>(table, bags, {first, std::min(first + longest_run, bag.end)}, ahead, c, count, run);
      for (Index v = 0; v < vectors; ++v) pooled[v] = pooled[v] + run[v];
    }
  } else {
    counted = pool_run<pool == Pool::max, vectors>(table, bags, bag, ahead, c, count, pooled);
  }
  const bool divides = bags.pooling == Pooling::mean && counted > 1;
  TRAINKERN_DETAIL_UNROLL
  for (Index v = 0; v < vectors; ++v) {
    if (divides) pooled[v] = pooled[v] / splat(static_cast<C>(counted));
    store(to + c + v * lanes<C>, pooled[v], count);
  }
}

/// out.row(b) = the pooled rows of bag b, for the bags of `range`.
/// The arguments are copies, which no store to a row can alias.
template <Pool pool, class T, class Out, class Id, class Offset>
void pool_bags(Target /*target*/, const MatrixView<const T> table, const Bags<Compute<T>, Id, Offset> bags,
               const Range range, const MatrixView<Out> out) {
  using C = Compute<T>;
  constexpr Index wide = 4;
  const Index cols = out.cols();
  const Index distance = rows_ahead(cols * size_of<T>);
  const Lookahead ahead{.distance = distance, .last_position = bags.start(range.end) - 1};
  for (Index b = range.begin; b < range.end; ++b) {
    const Range bag{bags.start(b), bags.start(b + 1)};
    Out* const to = row_data(out, b);
    // The rows of out are far apart if it holds many tables.
    if (b + distance < range.end) prefetch_table_row(row_data(out, b + distance), cols);
    Index c = 0;
    for (; c + wide * lanes<C> <= cols; c += wide * lanes<C>)
      pool_columns<pool, wide>(table, bags, bag, ahead, c, Whole{}, to);
    for (; c + lanes<C> <= cols; c += lanes<C>) pool_columns<pool, 1>(table, bags, bag, ahead, c, Whole{}, to);
    if (c < cols) pool_columns<pool, 1>(table, bags, bag, ahead, c, cols - c, to);
  }
}
