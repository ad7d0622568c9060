// An update rule's pass over one row: its weights and its slots are read and written once.

/// Each rule specialises this, as adam.inl does.
template <class Rule, class C>
class Equations;

/// What a rule's equations see of one vector of a row.
template <class C, class Count>
struct RowLanes {
  TableRow<C> row;
  const C* row_gradient;
  Index c;
  Count count;

  [[nodiscard]] TRAINKERN_DETAIL_INLINE Vec<C> weights() const { return load(row.weights + c, count); }
  [[nodiscard]] TRAINKERN_DETAIL_INLINE Vec<C> gradient() const { return load(row_gradient + c, count); }
  [[nodiscard]] TRAINKERN_DETAIL_INLINE Vec<C> slot(std::size_t i) const { return load(row.slots[i] + c, count); }
  TRAINKERN_DETAIL_INLINE void set_slot(std::size_t i, Vec<C> value) const { store(row.slots[i] + c, value, count); }
};

/// What a rule's equations see of the gradient of a whole row.
template <class C>
struct GradientRow {
  const C* values;
  Index cols;

  /// Runs total = add(total, vector) along the row, and returns the sum of its lanes. Lanes past the end are zeros.
  template <class Add>
  [[nodiscard]] TRAINKERN_DETAIL_INLINE C sum(Add add) const {
    Vec<C> total = splat(C{0});
    for_each_vector<C>(cols, [&](Index c, auto count) { total = add(total, load(values + c, count)); });
    return first_lane(total_of_lanes(total));
  }

  [[nodiscard]] C largest_magnitude() const {
    C largest = 0;
    for (Index c = 0; c < cols; ++c) largest = std::max(largest, std::abs(values[c]));
    return largest;
  }
};

/// Applies a rule to rows whose Compute type is C: start() for a step, then accumulate() and apply() for each row.
template <class Rule, class C>
class RowUpdate {
 public:
  TRAINKERN_DETAIL_INLINE explicit RowUpdate(const Rule& rule) : equations_(rule) {}

  /// The rows that follow are of this step.
  TRAINKERN_DETAIL_INLINE void start(const RuleStep& step) {
    equations_.start(step);
    rounding_seed_ = step.rounding_seed;
    step_number_ = step.number;
  }

  /// The first half of a row's update, under a rule that has slots for whole rows. Its result is for apply().
  template <class T>
  [[nodiscard]] TRAINKERN_DETAIL_INLINE C accumulate(const TableRow<T>& row, const C* gradient, Index cols) const {
    if constexpr (Rule::kind.slots_are_per_row) {
      return equations_.accumulate(*row.slots[0], GradientRow<C>{.values = gradient, .cols = cols});
    } else {
      return 0;
    }
  }

  /// Updates some columns of a row, and starts to fetch the same of `coming`. `key` names the row for its rounding.
  ///
  /// A row that is counted, or has slots for the whole row, must be updated in one call.
  template <class T>
  TRAINKERN_DETAIL_INLINE void apply(TableRow<T> row, TableRow<T> coming, const C* gradient, Range cols,
                                     [[maybe_unused]] std::int64_t key, [[maybe_unused]] C accumulated) {
    if (row.count != nullptr) {
      *row.count = next_count(*row.count);
      equations_.set_row_count(*row.count);
    }
    if constexpr (Rule::kind.slots_are_per_row) {
      prefetch(coming.slots[0]);
      equations_.start_row(accumulated);
    }
    if constexpr (SixteenBit<T>) {
      for (Index first = cols.begin; first < cols.end; first += StagedWeights::most_cols) {
        const Range part{first, std::min(cols.end, first + StagedWeights::most_cols)};
        prefetch_table_row(coming.weights + first, part.size());
        StagedWeights staged(row.weights, part);
        update_staged(staged, row.slots, coming.slots, gradient, part);
        staged.draw_noise(rounding_seed_, key, step_number_);
        staged.round_into(row.weights);
      }
    } else {
      update(row, coming, gradient, cols);
    }
  }

 private:
  using Slots = std::array<C*, max_slots>;

  TRAINKERN_DETAIL_INLINE void update(TableRow<C> row, TableRow<C> coming, const C* gradient, Range cols) const {
    Index c = cols.begin;
    for (; c + lanes<C> <= cols.end; c += lanes<C>) update_vector(row, coming, gradient, c, Whole{});
    if (c < cols.end) update_vector(row, coming, gradient, c, cols.end - c);
    prefetch_at(coming, cols.end - 1);
  }

  TRAINKERN_DETAIL_NOINLINE void update_staged(StagedWeights& staged, const Slots& slots, const Slots& coming_slots,
                                               const C* gradient, Range cols) const {
    const auto from_first_col = [&](const Slots& whole) {
      TableRow<C> part{.weights = staged.data()};
      for (std::size_t i = 0; i < equations_.slot_count(); ++i) part.slots[i] = whole[i] + cols.begin;
      return part;
    };
    update(from_first_col(slots), from_first_col(coming_slots), gradient + cols.begin, {0, cols.size()});
  }

  /// The prefetches are spread over the arithmetic, since a burst would fill the queue of misses and stall it.
  template <class Count>
  TRAINKERN_DETAIL_INLINE void update_vector(TableRow<C> row, TableRow<C> coming, const C* gradient, Index c,
                                             Count count) const {
    if (c % (cache_line / size_of<C>) == 0) prefetch_at(coming, c);
    const RowLanes<C, Count> at{.row = row, .row_gradient = gradient, .c = c, .count = count};
    store(row.weights + c, equations_.new_weights(at), count);
  }

  TRAINKERN_DETAIL_INLINE void prefetch_at(TableRow<C> row, Index c) const {
    prefetch(row.weights, c * size_of<C>);
    TRAINKERN_DETAIL_UNROLL
    for (std::size_t i = 0; i < max_slots; ++i) {
      if (i < equations_.slot_count()) prefetch(row.slots[i], c * size_of<C>);
    }
  }

  Equations<Rule, C> equations_;
  std::uint64_t rounding_seed_ = 0;
  std::int64_t step_number_ = 0;
};
