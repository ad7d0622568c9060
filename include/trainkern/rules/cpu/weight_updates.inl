// An update rule's pass over weights.

template <class T, class Update>
TRAINKERN_DETAIL_INLINE void update_pieces(Update& update, const WeightUpdate& job, const Range pieces) {
  using C = Compute<T>;
  static_assert(WeightUpdate::dense_piece % StagedWeights::most_cols == 0);
  const Index ahead = job.gradient.dense ? 0 : rows_ahead(3 * job.cols * size_of<C>);
  Index i = 0, first_col = 0;  // where the piece at hand lies in the gradient
  if (pieces.begin > 0) {
    i = pieces.begin / job.pieces_per_row();
    first_col = pieces.begin % job.pieces_per_row() * job.piece_cols();
  }
  for (Index piece = pieces.begin; piece < pieces.end; ++piece) {
    const Range cols{first_col, std::min(first_col + job.piece_cols(), job.cols)};
    const std::int64_t id = job.gradient.id(i);
    const TableRow<T> coming = job.row<T>(job.gradient.id(std::min(i + ahead, job.gradient.count - 1)));
    if (coming.count != nullptr) prefetch(coming.count);
    const TableRow<T> row = job.row<T>(id);
    const C* const gradient = static_cast<const C*>(job.gradient.values) + i * job.cols;
    update.apply(row, coming, gradient, cols, id, update.accumulate(row, gradient, job.cols));

    first_col = cols.end;
    if (first_col == job.cols) {
      first_col = 0;
      ++i;
    }
  }
}

/// Does a share's pieces of some updates of weights of T.
template <class T, class Rule>
TRAINKERN_DETAIL_NOINLINE void update_weights(Target /*target*/, const Rule& rule, const WeightUpdates updates,
                                              const Range share) {
  constexpr std::size_t prefetch_distance = 4;
  RowUpdate<Rule, Compute<T>> update(rule);
  for (std::size_t i = 0; i < updates.size(); ++i) {
    if (i + prefetch_distance < updates.size()) updates[i + prefetch_distance].prefetch_start();
    update.start(updates[i].step);
    update_pieces<T>(update, updates[i], updates[i].pieces_in(share));
  }
}
