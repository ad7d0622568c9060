// The copy of a d_out that many tables share.

/// Copies each table's columns of some rows of d_out to that table's own rows.
///
/// Returns a bound on the magnitudes that it copied, or NaN if there was one.
template <class C, class D>
C copy_columns(Target /*target*/, const MatrixView<const D> d_out, const Range bags,
               const std::span<const TableColumns<C>> tables) {
  Vec<C> largest = splat(C{0}), total = splat(C{0});  // a comparison loses NaN, and a sum keeps it
  for (Index bag = bags.begin; bag < bags.end; ++bag) {
    for (const TableColumns<C>& table : tables) {
      const D* const from = row_data(d_out, bag) + table.first_col;
      C* const to = table.rows + bag * table.cols;
      Vec<C> sum = splat(C{0});
      for_each_vector<C>(table.cols, [&](Index c, auto count) {
        const Vec<C> value = load(from + c, count);
        store(to + c, value, count);
        sum = sum + magnitude<C>(value);
      });
      largest = larger(largest, sum);
      total = total + sum;
    }
  }
  const C checked_total = sum_lanes<C>(total);
  return std::isnan(checked_total) ? checked_total : sum_lanes<C>(largest);
}
