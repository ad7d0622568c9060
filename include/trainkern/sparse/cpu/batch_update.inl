// The update of the rows that a batch names, on the sums of their gradients.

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

/// As spread_rows, for gradients that have been traced to their positions.
template <class C>
void spread_positions(Target /*target*/, const PositionGradients<C> gradients, const VectorView<const Index> places,
                      const OwnedRows owned, const MatrixView<C> sums) {
  for (Index i = 0; i < places.size(); ++i) {
    if (owned.has(places[i])) add_gradient(row_data(sums, places[i]), gradients, static_cast<Position>(i));
  }
}

/// The sum of the gradients of a group of ids, in input order: in `scratch`, unless it is one row as it stands.
///
/// `scratch` has two rows: the sum, and the run of its terms at hand. `positions` leads from the entries of the chains
/// to the positions of the batch, or is null if those are the same.
template <class C>
TRAINKERN_DETAIL_INLINE const C* group_sum(const PositionGradients<C>& gradients, const IdChains& chains,
                                           const Position* positions, Position first, C* scratch) {
  const Index cols = gradients.rows.cols();
  const auto position_of = [positions](Position entry) { return positions != nullptr ? positions[entry] : entry; };
  Position entry = first;
  Index terms = 0;
  if (gradients.plain()) {
    const C* const row = row_data(gradients.rows, gradients.row_of(position_of(entry)));
    entry = chains.next(entry);
    if (entry == IdChains::end) return row;
    copy_row(scratch, row, cols);
    terms = 1;
  } else {
    for_each_vector<C>(cols, [&](Index c, auto count) { store(scratch + c, splat(C{0}), count); });
  }
  for (C* run = scratch;; terms = 0) {
    for (; entry != IdChains::end && terms < longest_run; entry = chains.next(entry), ++terms)
      add_gradient(run, gradients, position_of(entry));
    if (run != scratch) add_elements(scratch, run, cols);
    if (entry == IdChains::end) return scratch;
    run = scratch + cols;
    fill_elements(run, cols, C{0});
  }
}

/// Writes the sum of each group's gradients to the row of `sums` that its positions have for their place.
template <class C>
void sum_groups(Target /*target*/, const MatrixView<const C> rows, const IdGroups groups, const Range range,
                const Index* places, const MatrixView<C> sums, C* scratch) {
  const PositionGradients<C> gradients{.rows = rows};
  for (Index group = range.begin; group < range.end; ++group) {
    const C* const sum = group_sum(gradients, groups.chains(), nullptr, groups.first(group), scratch);
    copy_row(row_data(sums, places[groups.first(group)]), sum, rows.cols());
  }
}

/// Throws NonFiniteGradient unless each group's sum passes.
template <class C>
TRAINKERN_DETAIL_COLD void check_group_sums(Target /*target*/, const FiniteCheck& check, const IdPart& part,
                                            IdChains chains, const PositionGradients<C>& gradients, C* scratch) {
  for (Position first = chains.next_group(); first != IdChains::end; first = chains.next_group())
    check.row(part.ids[first], group_sum(gradients, chains, part.positions, first, scratch), gradients.rows.cols());
}

/// Groups are found some way ahead of their update, so the search costs little: it runs while earlier rows are fetched.
/// They go through each stage a block at a time, since the CPU overlaps the latencies of more rows in a short loop.
/// The arguments are copies, which no store to a row can alias.
template <class T, class Rule, class Rows>
void update_part(Target /*target*/, const Rule& rule, const RuleStep& step, const IdPart part, IdChains chains,
                 const PositionGradients<Compute<T>> gradients, const Rows rows, Compute<T>* scratch) {
  using C = Compute<T>;
  const Index cols = gradients.rows.cols();
  const Index ahead = rows_ahead(Rule::kind.elements_per_row(cols) * size_of<C>);
  RowUpdate<Rule, C> update(rule);
  update.start(step);

  // The CPU fetches rows by itself if it meets most of them, in order.
  const bool prefetches_gradients = !gradients.in_id_order || part.size < gradients.rows.rows() * 3 / 4;

  constexpr Index ring_size = 2 * most_rows_ahead;
  Position ring[ring_size];  // the first entries of the groups that wait for their update
  const auto waiting = [&ring](Index group) -> Position& { return ring[group & (ring_size - 1)]; };
  TableRow<T> block[update_block];
  Index found = 0;
  for (Index done = 0;; done += update_block) {
    for (; found < done + update_block + ahead; ++found) {
      const Position first = chains.next_group();
      if (first == IdChains::end) break;
      waiting(found) = first;
      for (Position entry = first; prefetches_gradients && entry != IdChains::end; entry = chains.next(entry))
        prefetch_table_row<CacheLevel::second>(row_data(gradients.rows, gradients.row_of(part.positions[entry])), cols);
    }
    const Index count = std::min(update_block, found - done);
    if (count <= 0) return;

    const C* sums[update_block];
    C accumulated[update_block];
    for (Index i = 0; i < count; ++i) {
      block[i] = rows.touch(waiting(done + i));
      sums[i] = group_sum(gradients, chains, part.positions, waiting(done + i), scratch + i * cols);
    }
    for (Index i = 0; i < count; ++i)
      accumulated[i] = block[i].weights != nullptr ? update.accumulate(block[i], sums[i], cols) : 0;
    for (Index i = 0; i < count; ++i) {
      const TableRow<T> coming = rows.peek(waiting(std::min(done + i + ahead, found - 1)));
      if (coming.count != nullptr) prefetch(coming.count);
      if (block[i].weights == nullptr) continue;
      update.apply(block[i], coming.weights != nullptr ? coming : block[i], sums[i], {0, cols},
                   part.ids[waiting(done + i)], accumulated[i]);
    }
  }
}
