// The update of the rows that a batch names, on the sums of their gradients.

/// The sum of a group's gradients, in input order: in `sum`, unless there is only one.
template <class C>
TRAINKERN_DETAIL_INLINE const C* group_sum(const MatrixView<const C>& rows, const IdGroups& groups, Index group,
                                           C* sum) {
  Index position = groups.first(group);
  if (groups.next(position) == no_row) return row_data(rows, position);
  copy_row(sum, row_data(rows, position), rows.cols());
  for (position = groups.next(position); position != no_row; position = groups.next(position))
    add_row(sum, row_data(rows, position), C{1}, rows.cols());
  return sum;
}

/// Writes the sum of each group's gradients to the row of `sums` that its positions have for their place.
template <class C>
void sum_groups(Target /*target*/, const MatrixView<const C> rows, const IdGroups groups, const Range range,
                const Index* places, const MatrixView<C> sums) {
  for (Index group = range.begin; group < range.end; ++group) {
    C* const to = row_data(sums, places[groups.first(group)]);
    const C* const sum = group_sum(rows, groups, group, to);
    if (sum != to) copy_row(to, sum, rows.cols());
  }
}

// The arguments are copies, which no store to a row can alias.
template <class T, class Rule, class Rows>
void update_group_range(Target /*target*/, const Rule& rule, const RuleStep& step,
                        const GroupedGradients<Compute<T>> gradients, const Rows rows, const Range range,
                        Compute<T>* scratch) {
  const Index cols = gradients.rows.cols();
  const Index ahead = rows_ahead(3 * cols * size_of<Compute<T>>);
  RowUpdate<Rule, Compute<T>> update(rule);
  update.start(step);
  for (Index group = range.begin; group < range.end; ++group) {
    const TableRow<T> row = rows.touch(group);
    const TableRow<T> coming = rows.peek(std::min(group + ahead, range.end - 1));
    if (coming.count != nullptr) prefetch(coming.count);
    if (row.weights == nullptr) continue;
    const Compute<T>* const sum = group_sum(gradients.rows, gradients.groups, group, scratch);
    update.apply(row, coming.weights != nullptr ? coming : row, sum, {0, cols}, gradients.groups.id(group));
  }
}
