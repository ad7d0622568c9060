// Lookups and their backward. row_of(i) is the address of the row for position i, or null for none.

/// The arguments are copies, which no store to a row can alias.
template <RowStores stores, class Out, class RowOf>
TRAINKERN_DETAIL_NOINLINE void gather_rows(Target /*target*/, const RowOf row_of, const Range range,
                                           const MatrixView<Out> out) {
  const Index cols = out.cols(), row_bytes = cols * size_of<Out>, ahead = rows_ahead(row_bytes);
  // A copy takes fewer instructions than an update, so a smaller burst will do. Short rows, and rows that are written
  // in order, gain nothing from one.
  const Index burst = stores != RowStores::in_order && row_bytes > cache_line ? row_burst / 4 : 0;
  const Index block = burst > 0 ? burst : range.size();
  for (Index first = range.begin; first < range.end; first += block) {
    for (Index i = first + ahead; i < std::min(first + ahead + burst, range.end); ++i)
      prefetch<CacheLevel::second>(row_of(i));
    for (Index i = first, end = std::min(first + block, range.end); i < end; ++i) {
      if (i + ahead < range.end) prefetch_table_row(row_of(i + ahead), cols);
      Out* const to = row_data(out, i);
      if constexpr (stores == RowStores::far_apart)
        prefetch(to, ahead * out.row_stride() * size_of<Out> + row_bytes - 1);
      const auto* const row = row_of(i);
      if (row == nullptr) {
        std::fill_n(to, cols, Out{0});
      } else if constexpr (stores == RowStores::streamed) {
        stream_lines(to, row, row_bytes);
      } else {
        copy_row(to, row, cols);
      }
    }
  }
  if constexpr (stores == RowStores::streamed) finish_streaming();
}

/// Adds each bag's row of d_out to the rows places[i] of `values`, for the places in `owned`.
template <class C, class D, class Id, class Offset>
void spread_rows(Target /*target*/, const Bags<C, Id, Offset> bags, const MatrixView<const D> d_out,
                 const MatrixView<const Index> winners, const Index* places, const OwnedRows owned,
                 const MatrixView<C> values) {
  for (Index bag = 0; bag < d_out.rows(); ++bag) {
    const C share = 1 / bags.divisor(bag);
    for (Index i = bags.start(bag); i < bags.start(bag + 1); ++i) {
      const Index place = places[i];
      if (!owned.has(place)) continue;
      C* const to = row_data(values, place);
      if (winners.given()) {
        add_won_elements(to, row_data(d_out, bag), row_data(winners, bag), i, values.cols());
      } else {
        add_row(to, row_data(d_out, bag), share * bags.weight(i), values.cols());
      }
    }
  }
}

/// d_weights[i] = row_of(i) . d_out(the bag of i)
template <class C, class D, class RowOf, class Id, class Offset>
void dot_rows(Target /*target*/, const RowOf row_of, const Bags<C, Id, Offset> bags, const Range range,
              const MatrixView<const D> d_out, C* d_weights) {
  const Index end = bags.start(range.end), cols = d_out.cols(), ahead = rows_ahead(cols * size_of<C>);
  for (Index bag = range.begin; bag < range.end; ++bag) {
    const D* const gradient = row_data(d_out, bag);
    for (Index i = bags.start(bag); i < bags.start(bag + 1); ++i) {
      if (i + ahead < end) prefetch_table_row(row_of(i + ahead), cols);
      Vec<C> sum = splat(C{0});
      if (!bags.skips(i)) {
        const auto* const row = row_of(i);
        for_each_vector<C>(
            cols, [&](Index c, auto count) { sum = mul_add(load(row + c, count), load(gradient + c, count), sum); });
      }
      d_weights[i] = sum_lanes<C>(sum);
    }
  }
}
