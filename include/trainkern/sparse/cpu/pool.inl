// Pooled lookups. A bag's sum stays in registers, so a 16-bit result is rounded once.

/// How many positions ahead rows are prefetched, and where the positions end.
struct Lookahead {
  Index distance, end;
};

/// Pools `vectors` vectors of the columns from c on, for some positions of one bag. Returns how many were not skipped.
///
/// The fewer instructions a position takes, the more rows the CPU waits for at once. So as much as possible is done
/// before the loop.
template <bool takes_max, Index vectors, class T, class Bags, class Count, class V>
TRAINKERN_DETAIL_INLINE Index pool_run(const MatrixView<const T>& table, const Bags& bags, Range bag, Lookahead ahead,
                                       Index c, Count count, V* pooled) {
  using C = Compute<T>;
  static constexpr C one = 1;
  constexpr Index bytes = vectors * lanes<C> * size_of<T>;
  const T* const columns = table.rows() > 0 ? table.data() + c : nullptr;
  const Index stride = table.row_stride(), stride_bytes = stride * size_of<T>;
  const Index last_byte = std::min(bytes, (table.cols() - c) * size_of<T>) - 1;
  const auto* const coming_ids = bags.ids.data() + std::min(ahead.distance, ahead.end - bag.end);
  const C* const weights = bags.weights.given() ? bags.weights.data() : &one;
  const Index weight_stride = bags.weights.given() ? 1 : 0;

  TRAINKERN_DETAIL_UNROLL
  for (Index v = 0; v < vectors; ++v) pooled[v] = splat(C{0});
  Index skipped = 0;
  for (Index i = bag.begin; i < bag.end; ++i) {
    const Index coming_byte = coming_ids[i] * stride_bytes;
    TRAINKERN_DETAIL_UNROLL
    for (Index byte = 0; byte < bytes; byte += cache_line) prefetch<CacheLevel::second>(columns, coming_byte + byte);
    prefetch<CacheLevel::second>(columns, coming_byte + last_byte);
    if (bags.skips(i)) [[unlikely]] {
      ++skipped;
      continue;
    }

    const T* const row = columns + bags.ids[i] * stride;
    const Vec<C> weight = splat(weights[i * weight_stride]);
    TRAINKERN_DETAIL_UNROLL
    for (Index v = 0; v < vectors; ++v) {
      const Vec<C> value = load(row + v * lanes<C>, count);
      if constexpr (takes_max) {
        pooled[v] = i - skipped == bag.begin ? value : larger(pooled[v], value);
      } else {
        pooled[v] = mul_add(weight, value, pooled[v]);
      }
    }
  }
  return bag.size() - skipped;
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
  const Index cols = out.cols();
  const Index distance = rows_ahead(cols * size_of<T>);
  const Lookahead ahead{.distance = distance, .end = bags.start(bags.size())};
  for (Index b = range.begin; b < range.end; ++b) {
    const Range bag{bags.start(b), bags.start(b + 1)};
    Out* const to = row_data(out, b);
    // The rows of out are far apart if it holds many tables.
    if (b + distance < range.end) prefetch_table_row(row_data(out, b + distance), cols);
    const auto pool_panel = [&](auto vectors, Index c, auto count) {
      pool_columns<pool, decltype(vectors)::value>(table, bags, bag, ahead, c, count, to);
    };
    if constexpr (pool == Pool::sum) {
      for_each_panel<C, 8, 4, 2>(cols, pool_panel);
    } else {
      for_each_panel<C, 4>(cols, pool_panel);  // each width costs compile time
    }
  }
}
