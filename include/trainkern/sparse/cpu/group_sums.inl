// The sums of the gradients of equal ids.

/// to += the gradient of one position.
template <class C>
TRAINKERN_DETAIL_INLINE void add_gradient(C* to, const PositionGradients<C>& gradients, Position position) {
  const Index r = gradients.row_of(position), cols = gradients.rows.cols();
  if (gradients.winners.given()) {
    add_won_elements(to, row_data(gradients.rows, r), row_data(gradients.winners, r), position, cols);
  } else {
    add_row(to, row_data(gradients.rows, r), gradients.factors != nullptr ? gradients.factors[position] : 1, cols);
  }
}

/// Adds the gradient of each position i to the row places[i] of `sums`, for the places in `owned`.
template <class C>
void spread_positions(Target /*target*/, const PositionGradients<C> gradients, const VectorView<const Index> places,
                      const OwnedRows owned, const MatrixView<C> sums) {
  for (Index i = 0; i < places.size(); ++i) {
    if (owned.has(places[i])) add_gradient(row_data(sums, places[i]), gradients, static_cast<Position>(i));
  }
}

/// The equal ids of a batch, and their gradients.
template <class C>
struct GroupedGradients {
  PositionGradients<C> gradients;
  IdChains chains;
  const Position* positions = nullptr;  ///< In the batch, of each entry of the chains. Null if they are the same.

  [[nodiscard]] TRAINKERN_DETAIL_INLINE Position position_of(Position entry) const {
    return positions != nullptr ? positions[entry] : entry;
  }
  [[nodiscard]] TRAINKERN_DETAIL_INLINE const C* row_of(Position entry) const {
    return row_data(gradients.rows, gradients.row_of(position_of(entry)));
  }

  /// Starts to fetch the gradients of a chain.
  TRAINKERN_DETAIL_INLINE void prefetch_from(Position entry) const {
    for (; entry != IdChains::end; entry = chains.next(entry))
      prefetch_table_row<CacheLevel::second>(row_of(entry), gradients.rows.cols());
  }
};

/// Adds up `vectors` vectors of the columns from c on, in registers, for a run of the chain that starts at `entry`.
/// Returns the entry after that run.
template <Index vectors, class C, class Count>
TRAINKERN_DETAIL_INLINE Position sum_run_columns(const GroupedGradients<C>& grouped, Position entry, Index c,
                                                 Count count, C* to) {
  Vec<C> sums[vectors];
  TRAINKERN_DETAIL_UNROLL
  for (Index v = 0; v < vectors; ++v) sums[v] = splat(C{0});
  const C* const factors = grouped.gradients.factors;
  for (Index terms = 0; entry != IdChains::end && terms < longest_run; entry = grouped.chains.next(entry), ++terms) {
    const C* const row = grouped.row_of(entry) + c;
    const Vec<C> factor = splat(factors != nullptr ? factors[grouped.position_of(entry)] : C{1});
    TRAINKERN_DETAIL_UNROLL
    for (Index v = 0; v < vectors; ++v) sums[v] = mul_add(factor, load(row + v * lanes<C>, count), sums[v]);
  }
  TRAINKERN_DETAIL_UNROLL
  for (Index v = 0; v < vectors; ++v) store(to + c + v * lanes<C>, sums[v], count);
  return entry;
}

/// The same for all columns.
template <class C>
TRAINKERN_DETAIL_INLINE Position sum_run(const GroupedGradients<C>& grouped, Position first, C* to) {
  const Index cols = grouped.gradients.rows.cols();
  if (grouped.gradients.winners.given()) {
    fill_elements(to, cols, C{0});
    for (Index terms = 0; first != IdChains::end && terms < longest_run; first = grouped.chains.next(first), ++terms)
      add_gradient(to, grouped.gradients, grouped.position_of(first));
    return first;
  }
  Position after = IdChains::end;
  for_each_panel<C, 8, 4, 2>(cols, [&](auto vectors, Index c, auto count) {
    after = sum_run_columns<decltype(vectors)::value>(grouped, first, c, count, to);
  });
  return after;
}

/// Writes the sum of a group's gradients, in input order, to the first of two rows of scratch.
template <class C>
TRAINKERN_DETAIL_NOINLINE void sum_group(const GroupedGradients<C>& grouped, Position first, C* scratch) {
  const Index cols = grouped.gradients.rows.cols();
  for (C* run = scratch; first != IdChains::end; run = scratch + cols) {
    first = sum_run(grouped, first, run);
    if (run != scratch) add_elements(scratch, run, cols);
  }
}

/// That sum, which needs no scratch if it is one row as it stands.
template <class C>
TRAINKERN_DETAIL_INLINE const C* group_sum(const GroupedGradients<C>& grouped, Position first, C* scratch) {
  if (grouped.gradients.plain() && grouped.chains.next(first) == IdChains::end) return grouped.row_of(first);
  sum_group(grouped, first, scratch);
  return scratch;
}

/// Writes the sum of each group's gradients to the row places[its first position] of `sums`.
template <class C>
void sum_groups(Target /*target*/, const MatrixView<const C> rows, const IdGroups groups, const Range range,
                const Index* places, const MatrixView<C> sums, C* scratch) {
  const GroupedGradients<C> grouped{.gradients = {.rows = rows}, .chains = groups.chains()};
  for (Index group = range.begin; group < range.end; ++group) {
    const C* const sum = group_sum(grouped, groups.first(group), scratch);
    copy_row(row_data(sums, places[groups.first(group)]), sum, rows.cols());
  }
}

/// Throws NonFiniteGradient unless each group's sum passes.
template <class C>
TRAINKERN_DETAIL_COLD void check_group_sums(Target /*target*/, const FiniteCheck& check, const IdPart& part,
                                            IdChains chains, const PositionGradients<C>& gradients, C* scratch) {
  const GroupedGradients<C> grouped{.gradients = gradients, .chains = chains, .positions = part.positions};
  for (Index group = 0; group < chains.groups(); ++group) {
    const Position first = chains.first(group);
    check.row(part.ids[first], group_sum(grouped, first, scratch), gradients.rows.cols());
  }
}
