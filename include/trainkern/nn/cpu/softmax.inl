// Softmax along a row: its cross-entropy, and its logarithm.

/// Lanes past the end of the row are masked.
template <class T, class Count>
TRAINKERN_DETAIL_INLINE Vec<T> load_logits(const T* from, Count count) {
  return fill_past<Compute<T>>(count, load(from, count), masked_logit<Compute<T>>());
}

/// A row's largest logit, in every lane. It is never below the lowest finite value, even if all classes are masked.
template <class T>
TRAINKERN_DETAIL_INLINE Vec<T> largest_logit(const T* logits, Index classes) {
  constexpr Index chains = 4;
  const Vec<T> lowest = lowest_finite<Compute<T>>();
  Vec<T> largest[chains]{lowest, lowest, lowest, lowest};
  Index done = 0;
  for (; done + chains * lanes<T> <= classes; done += chains * lanes<T>) {
    TRAINKERN_DETAIL_UNROLL
    for (Index i = 0; i < chains; ++i) largest[i] = larger(largest[i], load(logits + done + i * lanes<T>));
  }
  Vec<T> all = larger(larger(largest[0], largest[1]), larger(largest[2], largest[3]));
  for_each_vector<T>(classes - done,
                     [&](Index i, auto count) { all = larger(all, load_logits(logits + done + i, count)); });
  return largest_of_lanes(all);
}

template <class T>
void add_smoothing_sums(const T* logits, Index classes, double scale_of_shortfalls, SoftmaxSums& sums) {
  using C = Compute<T>;
  const Vec<T> largest = splat_as<C>(sums.largest), scale = splat_as<C>(scale_of_shortfalls);
  const auto totals = sums_along_row<T, 2>(classes, [=](Index i, auto count, Vec<T>* parts) {
    const Vec<T> logit = load_logits(logits + i, count);
    parts[0] = parts[0] + one_if_unmasked<C>(logit);
    parts[1] = parts[1] + shortfall_of<C>(logit, largest, scale);
  });
  sums.unmasked = totals[0];
  sums.shortfall = totals[1];
}

/// The smoothing sums with class weights: sets sums.weight, and replaces sums.shortfall.
template <class T>
TRAINKERN_DETAIL_NOINLINE void weigh_smoothing_sums(const T* logits, const Compute<T>* weights, Index classes,
                                                    double scale_of_shortfalls, SoftmaxSums& sums) {
  using C = Compute<T>;
  const Vec<T> largest = splat_as<C>(sums.largest), scale = splat_as<C>(scale_of_shortfalls);
  const auto totals = sums_along_row<T, 2>(classes, [=](Index i, auto count, Vec<T>* parts) {
    const Vec<T> logit = load_logits(logits + i, count), weight = load(weights + i, count);
    parts[0] = mul_add(weight, one_if_unmasked<C>(logit), parts[0]);
    parts[1] = mul_add(weight, shortfall_of<C>(logit, largest, scale), parts[1]);
  });
  sums.weight = totals[0];
  sums.shortfall = totals[1];
}

/// The loss of a row that is not ignored. The next row is fetched while the exponentials keep the core busy.
template <bool weighted, class T, class D>
TRAINKERN_DETAIL_INLINE double cross_entropy_row(const CrossEntropyJob<T, D>& job, Index r) {
  using C = Compute<T>;
  const Index classes = job.logits.cols(), target = job.targets[r];
  const T* const logits = row_data(job.logits, r);
  D* const d_logits = job.d_logits.given() ? row_data(job.d_logits, r) : nullptr;
  const C target_logit = static_cast<C>(logits[target]);
  const Vec<T> largest = largest_logit(logits, classes);
  SoftmaxSums sums{.largest = largest[0]};
  SoftmaxWeights weights;
  if constexpr (weighted)
    weights = SoftmaxWeights{.row = weight_at(job.row_weights, r), .target = weight_at(job.class_weights, target)};
  const C* const spread_weights = weighted && job.loss.smoothing > 0 ? job.class_weights.data() : nullptr;
  if (job.loss.smoothing > 0) add_smoothing_sums(logits, classes, job.loss.scale_of_shortfalls, sums);
  if (spread_weights != nullptr)
    weigh_smoothing_sums(logits, spread_weights, classes, job.loss.scale_of_shortfalls, sums);

  // The exponentials wait in d_logits. A 16-bit one would round them, so then they are computed again.
  constexpr bool keeps_exponentials = FullPrecision<D>;
  const Index to_next_logits = job.logits.row_stride() * size_of<T>;
  sums.exponentials = sum_along_row<T>(classes, [=](Index i, auto count) {
    prefetch<CacheLevel::second>(logits + i, to_next_logits);
    const Vec<T> logit = load_logits(logits + i, count);
    const Vec<T> exponential = exp_of_negative(logit - largest);
    if (keeps_exponentials && d_logits != nullptr)
      store(d_logits + i, marked_exponential<C>(logit, exponential), count);
    return exponential;
  });

  if (d_logits != nullptr) {
    const Vec<T> factor = splat_as<C>(job.loss.factor(sums, weights));
    const Vec<T> negative_spread = splat_as<C>(-job.loss.spread(sums, weights));
    const auto marked_of = [=](Vec<T> logit) { return marked_exponential<C>(logit, exp_of_negative(logit - largest)); };
    for_each_vector<T>(classes, [=](Index i, auto count) {
      const Vec<T> marked = keeps_exponentials ? load(d_logits + i, count) : marked_of(load(logits + i, count));
      const Vec<T> its_spread =
          spread_weights == nullptr ? negative_spread : negative_spread * load(spread_weights + i, count);
      store(d_logits + i, softmax_gradient<C>(marked, factor, its_spread), count);
    });
    const Vec<T> target_spread = negative_spread * static_cast<C>(weights.target);
    const C as_another_class = softmax_gradient<C>(marked_of(splat(target_logit)), factor, target_spread)[0];
    d_logits[target] = static_cast<D>(as_another_class - static_cast<C>(job.loss.on_target(weights)));
  }
  return job.loss.value(sums, target_logit, weights);
}

/// Returns the sum of the rows' losses.
template <bool weighted, class T, class D>
double cross_entropy_rows(Target /*target*/, const CrossEntropyJob<T, D>& job, Range rows) {
  double total = 0;
  for (Index r = rows.begin; r < rows.end; ++r) {
    const bool ignored = job.targets[r] == job.ignored || (weighted && weight_at(job.row_weights, r) == 0);
    const double loss = ignored ? 0 : cross_entropy_row<weighted>(job, r);
    if (ignored && job.d_logits.given()) std::fill_n(row_data(job.d_logits, r), job.d_logits.cols(), D{0});
    if (job.row_losses.given()) job.row_losses[r] = loss;
    total += loss;
  }
  return total;
}

template <class T, class Out>
void log_softmax_rows(Target /*target*/, MatrixView<const T> all_logits, MatrixView<Out> all_out, Range rows) {
  const Index classes = all_logits.cols();
  for (Index r = rows.begin; r < rows.end; ++r) {
    const T* const logits = row_data(all_logits, r);
    Out* const out = row_data(all_out, r);
    const Vec<T> largest = largest_logit(logits, classes);
    const double sum = sum_along_row<T>(
        classes, [=](Index i, auto count) { return exp_of_negative(load_logits(logits + i, count) - largest); });
    const Vec<T> log_sum = splat_as<Compute<T>>(std::log(sum));
    for_each_vector<T>(
        classes, [=](Index i, auto count) { store(out + i, (load(logits + i, count) - largest) - log_sum, count); });
  }
}

/// d_logits = d_out - e^out * sum(d_out)
template <class Out, class DOut, class D>
void log_softmax_backward_rows(Target /*target*/, MatrixView<const Out> all_out, MatrixView<const DOut> all_d_out,
                               MatrixView<D> all_d_logits, Range rows) {
  const Index classes = all_out.cols();
  for (Index r = rows.begin; r < rows.end; ++r) {
    const Out* const out = row_data(all_out, r);
    const DOut* const d_out = row_data(all_d_out, r);
    D* const d_logits = row_data(all_d_logits, r);
    const double sum = sum_along_row<Out, 4>(classes, [=](Index i, auto count) { return load(d_out + i, count); });
    const Vec<Out> negative_sum = splat_as<Compute<Out>>(-sum);
    for_each_vector<Out>(classes, [=](Index i, auto count) {
      store(d_logits + i, mul_add(exp_of_negative(load(out + i, count)), negative_sum, load(d_out + i, count)), count);
    });
  }
}
