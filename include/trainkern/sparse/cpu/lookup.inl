// Lookups and their backward. row_of(i) is the address of the row for position i, or null for none.

template <class Out, class RowOf>
void gather_rows(Target /*target*/, const RowOf row_of, const Range range, const MatrixView<Out> out) {
  const Index cols = out.cols(), ahead = rows_ahead(cols * size_of<Out>);
  for (Index i = range.begin; i < range.end; ++i) {
    if (i + ahead < range.end) prefetch_table_row(row_of(i + ahead), cols);
    if (const auto* row = row_of(i)) {
      copy_row(row_data(out, i), row, cols);
    } else {
      std::fill_n(row_data(out, i), cols, Out{0});
    }
  }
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
