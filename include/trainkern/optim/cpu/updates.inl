// An update rule's pass over parameters.

/// Updates some columns of the row that row i of the gradient belongs to. Row `coming` of it is to be fetched.
template <class T, class Update>
TRAINKERN_DETAIL_INLINE void update_piece(Update& update, const ParameterUpdate& job, Index i, Index coming,
                                          Range cols) {
  static_assert(ParameterUpdate::dense_piece % StagedWeights::most_cols == 0);
  const std::int64_t id = job.gradient.id(i);
  const TableRow<T> coming_row = job.row<T>(job.gradient.id(coming));
  if (coming_row.count != nullptr) prefetch(coming_row.count);
  const Compute<T>* const gradient = static_cast<const Compute<T>*>(job.gradient.values) + i * job.cols;
  update.apply(job.row<T>(id), coming_row, gradient, cols, id);
}

/// Every program with an optimizer compiles this, whatever its types, so it stands apart from the loops.
template <class Update>
TRAINKERN_DETAIL_NOINLINE void update_sixteen_bit_piece(Update& update, const ParameterUpdate& job, Index i,
                                                        Index coming, Range cols) {
  if (job.dtype == Dtype::f16) {
    update_piece<Eigen::half>(update, job, i, coming, cols);
  } else {
    update_piece<Eigen::bfloat16>(update, job, i, coming, cols);
  }
}

template <class C, class Update>
TRAINKERN_DETAIL_INLINE void update_pieces(Update& update, const ParameterUpdate& job, const Range pieces) {
  const Index ahead = job.gradient.dense ? 0 : rows_ahead(3 * job.cols * size_of<C>);
  Index i = 0, first_col = 0;  // where the piece at hand lies in the gradient
  if (pieces.begin > 0) {
    i = pieces.begin / job.pieces_per_row();
    first_col = pieces.begin % job.pieces_per_row() * job.piece_cols();
  }
  for (Index piece = pieces.begin; piece < pieces.end; ++piece) {
    const Index coming = std::min(i + ahead, job.gradient.count - 1);
    const Range cols{first_col, std::min(first_col + job.piece_cols(), job.cols)};
    if (job.dtype == dtype_of<C>()) {
      update_piece<C>(update, job, i, coming, cols);
    } else if constexpr (std::is_same_v<C, float>) {
      update_sixteen_bit_piece(update, job, i, coming, cols);
    }

    first_col = cols.end;
    if (first_col == job.cols) {
      first_col = 0;
      ++i;
    }
  }
}

/// Does a share's pieces of the updates from `next` on, for as long as they compute in C. Returns the first that is
/// left.
template <class C, class Rule>
TRAINKERN_DETAIL_NOINLINE const ParameterUpdate* update_parameters(Target /*target*/, const Rule& rule,
                                                                   const ParameterUpdate* next,
                                                                   const ParameterUpdate* end, const Range share) {
  constexpr Index prefetch_distance = 4;
  RowUpdate<Rule, C> update(rule);
  for (; next != end && compute_bytes(next->dtype) == size_of<C>; ++next) {
    if (end - next > prefetch_distance) next[prefetch_distance].prefetch_start();
    update.start(next->step);
    update_pieces<C>(update, *next, next->pieces_in(share));
  }
  return next;
}
