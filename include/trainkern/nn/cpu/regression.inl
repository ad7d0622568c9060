// The losses of the error d = prediction - target, each from its slope s:
//
//   squared    s = 2 d                      loss = s d / 2
//   absolute   s = sign(d)                  loss = s d
//   Huber      s = clip(d, -delta, delta)   loss = s (d - s / 2)

/// Returns the sum of the run's losses.
template <class T, class Y, class D>
double regression_run(Target /*target*/, const ElementRun<T, Y, D> run, const RegressionLoss& options) {
  using C = Compute<T>;
  const Vec<T> zero = splat(C{0}), one = splat(C{1}), gradient_scale = splat_as<C>(options.gradient_scale);
  const Vec<T> delta = splat_as<C>(std::min<double>(options.delta, Limits<C>::largest));
  const Penalty penalty = options.penalty;

  const double scaled_sum = sum_along_row<T>(run.size, [=](Index i, auto count) {
    const Vec<T> weight = run.weights == nullptr ? one : load(run.weights + i, count);
    const Vec<T> error =
        where_less(zero, weight, load(run.predictions + i, count) - load(run.targets + i, count), zero);
    Vec<T> slope = error + error, loss_over_slope = error * C{0.5};
    if (penalty == Penalty::absolute) {
      slope = where_less(zero, error, one, where_less(error, zero, -one, error));
      loss_over_slope = error;
    } else if (penalty == Penalty::huber) {
      slope = smaller(larger(error, -delta), delta);
      loss_over_slope = mul_add(slope, splat(C{-0.5}), error);
    }
    if (run.gradient != nullptr) store(run.gradient + i, slope * (weight * gradient_scale), count);
    return (slope * weight) * (loss_over_slope / C{loss_headroom});
  });
  return scaled_sum * loss_headroom;
}
