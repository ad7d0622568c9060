// The cross-entropy of a sigmoid. With e = e^-|z|, which cannot overflow:
//
//   loss = max(z, 0) - y z + log(1 + e)      d_z = sigmoid(z) - y
//
// With a factor p on the positives, the two sides weigh p y and 1 - y, and no longer add up to 1.

/// Returns the sum of the run's losses.
template <bool weighted, class T, class Y, class D>
double binary_cross_entropy_run(Target /*target*/, const ElementRun<T, Y, D> run, const BinaryLoss& options) {
  using C = Compute<T>;
  const Vec<T> zero = splat(C{0}), one = splat(C{1}), gradient_scale = splat_as<C>(options.gradient_scale);
  const Vec<T> kept = splat_as<C>(1 - options.smoothing), spread = splat_as<C>(options.smoothing / 2);
  const Vec<T> ignored = splat_as<C>(options.ignored);

  const double scaled_sum = sum_along_row<T>(run.size, [=](Index i, auto count) {
    const Vec<T> target = fill_past<C>(count, load(run.targets + i, count), ignored);
    const Vec<T> y = mul_add(target, kept, spread);
    const Vec<T> z = load(run.predictions + i, count);
    const Vec<T> distance = magnitude<C>(z);
    const Vec<T> e = exp_of_negative(zero - distance);
    // Both are probabilities of the class that z votes against, so a confident right answer suffers no cancellation.
    Vec<T> wanted = where_less(z, zero, y, one - y), predicted = e / (one + e);
    Vec<T> is_counted = magnitude<C>(target - ignored);  // positive in the lanes that count, and else zero
    const Vec<T> log_term = log1p_of_fraction(e);
    Vec<T> loss;
    if constexpr (weighted) {
      const Vec<T> weight = load(run.weights + i, count), negative = weight * (one - y);
      const Vec<T> positive = weight * (run.factors == nullptr ? y : y * load(run.factors + i, count));
      const Vec<T> both = positive + negative;
      is_counted = smaller(is_counted, both);
      wanted = where_less(z, zero, positive, negative);
      predicted = predicted * both;
      loss = mul_add(wanted, where_less(zero, wanted, distance, zero) / C{loss_headroom},
                     log_term * both / C{loss_headroom});
    } else {
      loss = (where_less(zero, wanted, wanted * distance, zero) + log_term) / C{loss_headroom};
    }
    const Vec<T> gradient = where_less(z, zero, predicted - wanted, wanted - predicted) * gradient_scale;
    if (run.gradient != nullptr) store(run.gradient + i, where_less(zero, is_counted, gradient, zero), count);
    return where_less(zero, is_counted, loss, zero);
  });
  return scaled_sum * loss_headroom;
}
