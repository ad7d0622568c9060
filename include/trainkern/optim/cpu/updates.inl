// The argument is a copy, which no store to a row can alias.
template <class T, class Rule>
TRAINKERN_DETAIL_NOINLINE void update_pieces(Target /*target*/, const ParameterUpdate<Rule> job, const Range pieces) {
  static_assert(ParameterUpdate<Rule>::dense_piece % RoundingNoise::most_cols == 0);
  const GradientRows& gradient = job.gradient;
  const Index ahead = gradient.dense ? 0 : rows_ahead(3 * job.cols * size_of<Compute<T>>);
  RowUpdate<Rule, T> update(job.step);

  Index i = 0, first_col = 0;  // where the piece at hand lies in the gradient
  if (pieces.begin > 0) {
    i = pieces.begin / job.pieces_per_row();
    first_col = pieces.begin % job.pieces_per_row() * job.piece_cols();
  }
  for (Index piece = pieces.begin; piece < pieces.end; ++piece) {
    const std::int64_t id = gradient.dense ? i : gradient.ids[i];
    const std::int64_t coming_id = gradient.dense ? i : gradient.ids[std::min(i + ahead, pieces.end - 1)];
    const TableRow<T> coming = job.template row<T>(coming_id);
    if (coming.count != nullptr) prefetch(coming.count);
    const Range cols{first_col, std::min(first_col + job.piece_cols(), job.cols)};
    update.apply(job.template row<T>(id), coming, static_cast<const Compute<T>*>(gradient.values) + i * job.cols, cols,
                 id);

    first_col = cols.end;
    if (first_col == job.cols) {
      first_col = 0;
      ++i;
    }
  }
}
