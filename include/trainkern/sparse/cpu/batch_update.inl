// The update of the rows that a batch names, on the sums of their gradients.

/// Starts to fetch the first lines of the rows of some groups, back to back.
template <class Rows>
TRAINKERN_DETAIL_INLINE void prefetch_burst(const Rows& rows, const IdChains& chains, Range groups) {
  for (Index group = groups.begin; group < std::min(groups.end, chains.groups()); ++group) {
    const auto row = rows.peek(chains.first(group));
    if (row.weights != nullptr) prefetch<CacheLevel::second>(row.weights);
    if (row.slots[0] != nullptr) prefetch<CacheLevel::second>(row.slots[0]);
  }
}

/// Updates the row of each group, while those of later groups are on their way from memory.
/// The arguments are copies, which no store to a row can alias.
template <class T, class Rule, class Rows>
void update_part(Target /*target*/, const Rule& rule, const RuleStep& step, const IdPart part, const IdChains chains,
                 const PositionGradients<Compute<T>> gradients, const Rows rows, Compute<T>* scratch) {
  using C = Compute<T>;
  const Index cols = gradients.rows.cols(), groups = chains.groups();
  const Index ahead = rows_ahead(Rule::kind.elements_per_row(cols) * size_of<C>);
  const GroupedGradients<C> grouped{.gradients = gradients, .chains = chains, .positions = part.positions};
  RowUpdate<Rule, C> update(rule);
  update.start(step);

  // The CPU fetches the groups' first gradients by itself if it meets most rows, in order.
  const bool meets_gradients_in_order = gradients.in_id_order && part.size >= gradients.rows.rows() * 3 / 4;
  // A per-row slot needs a sum, a root and a division in sequence. A block of rows lets those latencies overlap.
  constexpr Index block = Rule::kind.slots_are_per_row ? update_block : 1;
  static_assert(row_burst % block == 0);
  TableRow<T> touched[block];
  const C* sums[block];
  C accumulated[block];

  prefetch_burst(rows, chains, {0, ahead});
  for (Index group = 0; !meets_gradients_in_order && group < std::min(ahead, groups); ++group)
    grouped.prefetch_from(chains.first(group));
  for (Index done = 0; done < groups; done += block) {
    if (done % row_burst == 0) prefetch_burst(rows, chains, {done + ahead, done + ahead + row_burst});
    const Index count = std::min(block, groups - done);
    for (Index i = 0; i < count; ++i) {
      const Position first = chains.first(done + i);
      touched[i] = rows.touch(first);
      sums[i] = group_sum(grouped, first, scratch + i * cols);
      accumulated[i] = touched[i].weights != nullptr ? update.accumulate(touched[i], sums[i], cols) : 0;
    }
    for (Index i = 0; i < count; ++i) {
      const Position later = chains.first(std::min(done + i + ahead, groups - 1));
      const TableRow<T> coming = rows.peek(later);
      if (coming.count != nullptr) prefetch(coming.count);
      if (done + i + ahead < groups) grouped.prefetch_from(meets_gradients_in_order ? chains.next(later) : later);
      if (touched[i].weights == nullptr) continue;
      update.apply(touched[i], coming.weights != nullptr ? coming : touched[i], sums[i], {0, cols},
                   part.ids[chains.first(done + i)], accumulated[i]);
    }
  }
}
