// Adam's update of a row, in one pass over its weights and moments.

/// Rounds up or down to a value of T, with the probabilities that keep the mean. Noise has 16 random bits.
template <class T>
TRAINKERN_DETAIL_INLINE F32 round_stochastically(F32 x, U32 noise) {
  constexpr bool half = std::is_same_v<T, Eigen::half>;
  constexpr int dropped = half ? 13 : 16;
  const U32 magnitude = as<U32>(x) & 0x7FFFFFFFU;
  const auto cut = [&](U32 bits) { return (bits + (noise >> (16 - dropped))) >> dropped << dropped; };
  U32 rounded = cut(magnitude);
  if constexpr (half) {
    // Half's subnormals are spaced as its smallest normal numbers are, so they are rounded among those.
    const F32 least = splat(0x1p-14F);
    const F32 subnormal = as<F32>(cut(as<U32>(as<F32>(magnitude) + least))) - least;
    rounded = as<U32>(where_less(as<F32>(magnitude), least, subnormal, as<F32>(rounded)));
  }
  return where_less(magnitude, splat(0x7F800000U), as<F32>(rounded | (as<U32>(x) ^ magnitude)), x);
}

template <class T>
class AdamUpdate {
  using C = Compute<T>;
  using V = Vec<T>;

 public:
  TRAINKERN_DETAIL_INLINE explicit AdamUpdate(const AdamStep& step)
      : beta1_(lanes_of(step.factors.options().beta1)),
        gain1_(lanes_of(1 - step.factors.options().beta1)),
        beta2_(lanes_of(step.factors.options().beta2)),
        gain2_(lanes_of(1 - step.factors.options().beta2)),
        decay_(lanes_of(1 - step.factors.options().learning_rate * step.factors.options().weight_decay)),
        seed_(step.rounding_seed),
        noise_offset_(static_cast<std::uint64_t>(step.number) << 32) {
    correct(step.factors.at<C>(step.number));
  }

  TRAINKERN_DETAIL_INLINE void correct(AdamFactors::Corrected<C> corrected) {
    descent_ = splat(-corrected.step_size);
    epsilon_ = splat(corrected.epsilon);
  }

  /// Updates some columns of a row, and starts to fetch the same of `coming`. `key` names the row for its rounding.
  ///
  /// The prefetches are spread over the arithmetic, since a burst would fill the queue of misses and stall it.
  TRAINKERN_DETAIL_INLINE void apply(AdamRow<T> row, AdamRow<T> coming, const C* gradient, Range columns,
                                     [[maybe_unused]] std::int64_t key) const {
    if constexpr (SixteenBit<T>) {
      apply_rounded(row, coming, gradient, columns, key);
    } else {
      Index c = columns.begin;
      for (; c + lanes<T> <= columns.end; c += lanes<T>)
        store(row.weights + c, advance(row, coming, gradient, c, Whole{}));
      if (const Index rest = columns.end - c; rest > 0)
        store(row.weights + c, advance(row, coming, gradient, c, rest), rest);
    }
    fetch(coming, columns.end - 1);
  }

 private:
  TRAINKERN_DETAIL_INLINE static V lanes_of(double x) { return splat(static_cast<C>(x)); }

  TRAINKERN_DETAIL_INLINE static void fetch(AdamRow<T> row, Index c) {
    prefetch(row.weights, c * size_of<T>);
    prefetch(row.momentum, c * size_of<C>);
    prefetch(row.velocity, c * size_of<C>);
  }

  /// An element's noise is value 2^32 * step + column of the Philox stream `key`.
  TRAINKERN_DETAIL_NOINLINE void apply_rounded(AdamRow<T> row, AdamRow<T> coming, const C* gradient, Range columns,
                                               std::int64_t key) const {
    const Philox<1> philox(seed_, static_cast<std::uint64_t>(key));
    std::uint16_t noise[Philox<1>::size];
    for (Index first = columns.begin; first < columns.end; first += Philox<1>::size) {
      philox.draw(noise_offset_ + static_cast<std::uint64_t>(first), noise);
      for_each_vector<T>(std::min(Philox<1>::size, columns.end - first), [&](Index i, auto count) {
        const V weights = advance(row, coming, gradient, first + i, count);
        store(row.weights + first + i, round_stochastically<T>(weights, load(noise + i)), count);
      });
    }
  }

  /// Stores the new moments and returns the new weights.
  template <class Count>
  TRAINKERN_DETAIL_INLINE V advance(AdamRow<T> row, AdamRow<T> coming, const C* gradient, Index c, Count count) const {
    if (c % (cache_line / size_of<C>) == 0) fetch(coming, c);
    const V g = load(gradient + c, count);
    const V m = mul_add(beta1_, load(row.momentum + c, count), gain1_ * g);
    const V v = mul_add(beta2_, load(row.velocity + c, count), gain2_ * g * g);
    const V w = load(row.weights + c, count);
    store(row.momentum + c, m, count);
    store(row.velocity + c, v, count);
    return mul_add(descent_, m / (sqrt(v) + epsilon_), decay_ * w);
  }

  V beta1_, gain1_, beta2_, gain2_, decay_, descent_, epsilon_;
  std::uint64_t seed_, noise_offset_;
};

/// The sum of a group's gradients, in input order: in `sum`, unless there is only one.
template <class C>
TRAINKERN_DETAIL_INLINE const C* group_sum(const MatrixView<const C>& rows, const IdGroups& groups, Index group,
                                           C* sum) {
  Index position = groups.first(group);
  if (groups.next(position) == no_row) return row_data(rows, position);
  copy_row(sum, row_data(rows, position), rows.cols());
  while ((position = groups.next(position)) != no_row) add_row(sum, row_data(rows, position), C{1}, rows.cols());
  return sum;
}

/// Writes the sum of each group's gradients to the row of `sums` that its positions have for their place.
template <class C>
void sum_groups(Target /*target*/, const MatrixView<const C> rows, const IdGroups groups, const Range range,
                const Index* places, const MatrixView<C> sums) {
  for (Index group = range.begin; group < range.end; ++group) {
    C* const to = row_data(sums, places[groups.first(group)]);
    if (const C* const sum = group_sum(rows, groups, group, to); sum != to) copy_row(to, sum, rows.cols());
  }
}

// The arguments are copies, which no store to a row can alias.
template <class T, class Rows>
void adam_groups(Target /*target*/, const AdamStep& step, const GroupedGradients<Compute<T>> gradients, const Rows rows,
                 const Range range, Compute<T>* sum) {
  const Index cols = gradients.rows.cols();
  const Index ahead = rows_ahead(3 * cols * size_of<Compute<T>>);
  const bool per_row = step.factors.options().bias_correction == BiasCorrection::per_row;
  AdamUpdate<T> update(step);
  for (Index group = range.begin; group < range.end; ++group) {
    const AdamRow<T> row = rows.touch(group), coming = rows.peek(std::min(group + ahead, range.end - 1));
    if (coming.count != nullptr) prefetch(coming.count);
    if (row.weights == nullptr) continue;
    if (row.count != nullptr) *row.count = next_count(*row.count);
    if (per_row) update.correct(step.factors.at<Compute<T>>(*row.count));
    update.apply(row, coming.weights != nullptr ? coming : row, group_sum(gradients.rows, gradients.groups, group, sum),
                 {0, cols}, gradients.groups.id(group));
  }
}

/// Updates a range of the table's pieces, which are counted row by row.
template <class T>
void adam_dense(Target /*target*/, const AdamStep& step, const AdamTable<T> table,
                const MatrixView<const Compute<T>> gradient, const Range pieces) {
  static_assert(dense_piece % Philox<1>::size == 0);
  const AdamUpdate<T> update(step);
  const Index per_row = ceil_div(gradient.cols(), dense_piece);
  for (Index piece = pieces.begin; piece < pieces.end; ++piece) {
    const Index r = piece / per_row, first = piece % per_row * dense_piece;
    update.apply(table.row(r), table.row(r), row_data(gradient, r),
                 {first, std::min(first + dense_piece, gradient.cols())}, r);
  }
}
