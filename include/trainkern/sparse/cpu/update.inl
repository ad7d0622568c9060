// An update rule's pass over one row: its weights and its slots are read and written once.

/// Each rule specialises this, as adam.inl does.
template <class Rule, class C>
class Equations;

/// What a rule's equations see of one vector of a row.
template <class T, class Count>
struct RowLanes {
  TableRow<T> row;
  const Compute<T>* row_gradient;
  Index c;
  Count count;

  [[nodiscard]] TRAINKERN_DETAIL_INLINE Vec<T> weights() const { return load(row.weights + c, count); }
  [[nodiscard]] TRAINKERN_DETAIL_INLINE Vec<T> gradient() const { return load(row_gradient + c, count); }
  [[nodiscard]] TRAINKERN_DETAIL_INLINE Vec<T> slot(std::size_t i) const { return load(row.slots[i] + c, count); }
  TRAINKERN_DETAIL_INLINE void set_slot(std::size_t i, Vec<T> value) const { store(row.slots[i] + c, value, count); }
};

template <class Rule, class T>
class RowUpdate {
  using C = Compute<T>;

 public:
  TRAINKERN_DETAIL_INLINE explicit RowUpdate(const RuleStep<Rule>& step)
      : equations_(step), rounding_seed_(step.rounding_seed), step_number_(step.number) {}

  /// Updates some columns of a row, and starts to fetch the same of `coming`. `key` names the row for its rounding.
  ///
  /// A row that is counted must be updated in one call.
  TRAINKERN_DETAIL_INLINE void apply(TableRow<T> row, TableRow<T> coming, const C* gradient, Range cols,
                                     [[maybe_unused]] std::int64_t key) {
    if (row.count != nullptr) {
      *row.count = next_count(*row.count);
      equations_.set_row_count(*row.count);
    }
    if constexpr (SixteenBit<T>) {
      for (Index first = cols.begin; first < cols.end; first += RoundingNoise::most_cols) {
        const Range part{first, std::min(cols.end, first + RoundingNoise::most_cols)};
        const RoundingNoise noise(rounding_seed_, key, step_number_, part);
        for_each_vector<T>(part.size(), [&](Index i, auto count) {
          const F32 weights = new_weights(row, coming, gradient, first + i, count);
          store(row.weights + first + i, round_stochastically<T>(weights, noise.at(i)), count);
        });
      }
    } else {
      Index c = cols.begin;
      for (; c + lanes<T> <= cols.end; c += lanes<T>)
        store(row.weights + c, new_weights(row, coming, gradient, c, Whole{}));
      if (const Index rest = cols.end - c; rest > 0)
        store(row.weights + c, new_weights(row, coming, gradient, c, rest), rest);
    }
    prefetch_at(coming, cols.end - 1);
  }

 private:
  TRAINKERN_DETAIL_INLINE static void prefetch_at(TableRow<T> row, Index c) {
    prefetch(row.weights, c * size_of<T>);
    TRAINKERN_DETAIL_UNROLL
    for (std::size_t i = 0; i < Equations<Rule, C>::most_slots; ++i) prefetch(row.slots[i], c * size_of<C>);
  }

  /// The prefetches are spread over the arithmetic, since a burst would fill the queue of misses and stall it.
  template <class Count>
  TRAINKERN_DETAIL_INLINE Vec<T> new_weights(TableRow<T> row, TableRow<T> coming, const C* gradient, Index c,
                                             Count count) const {
    if (c % (cache_line / size_of<C>) == 0) prefetch_at(coming, c);
    return equations_.new_weights(RowLanes<T, Count>{.row = row, .row_gradient = gradient, .c = c, .count = count});
  }

  Equations<Rule, C> equations_;
  std::uint64_t rounding_seed_;
  std::int64_t step_number_;
};
