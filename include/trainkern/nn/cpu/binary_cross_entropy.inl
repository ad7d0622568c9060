// The cross-entropy of a sigmoid. With e = e^-|z|, which cannot overflow:
//
//   loss = max(z, 0) - y z + log(1 + e)      d_z = sigmoid(z) - y

/// The sum of the losses of `size` elements from the start of row r.
template <class T, class Y, class D>
double binary_cross_entropy_run(const BinaryCrossEntropyJob<T, Y, D>& job, Index r, Index size) {
  using C = Compute<T>;
  const T* const logits = row_data(job.logits, r);
  const Y* const targets = row_data(job.targets, r);
  D* const d_logits = job.d_logits.given() ? row_data(job.d_logits, r) : nullptr;
  const Vec<T> zero = splat(C{0}), one = splat(C{1}), gradient_scale = splat_as<C>(job.gradient_scale);
  const Vec<T> kept = splat_as<C>(1 - job.smoothing), spread = splat_as<C>(job.smoothing / 2);
  const Vec<T> ignored = splat(job.ignored);
  // Losses are summed at this scale, so that those of finite logits have a finite sum.
  constexpr C headroom = 2 * longest_narrow_sum;

  const double scaled_sum = sum_along_row<T>(size, [=](Index i, auto count) {
    const Vec<T> target = fill_past<C>(count, load(targets + i, count), ignored);
    const Vec<T> from_ignored = magnitude<C>(target - ignored);
    const Vec<T> y = mul_add(target, kept, spread);
    const Vec<T> z = load(logits + i, count);
    const Vec<T> distance = magnitude<C>(z);
    const Vec<T> e = exp_of_negative(zero - distance);
    // Both are in terms of the side that z is not on, so that a sure and right answer cancels nothing.
    const Vec<T> wanted = where_less(z, zero, y, one - y), predicted = e / (one + e);
    const Vec<T> loss = where_less(zero, wanted, wanted * distance, zero) + log1p_of_fraction(e);
    const Vec<T> gradient = where_less(z, zero, predicted - wanted, wanted - predicted) * gradient_scale;
    if (d_logits != nullptr) store(d_logits + i, where_less(zero, from_ignored, gradient, zero), count);
    return where_less(zero, from_ignored, loss * (1 / headroom), zero);
  });
  return scaled_sum * headroom;
}

/// Returns the sum of the rows' losses.
template <class T, class Y, class D>
double binary_cross_entropy_rows(Target /*target*/, const BinaryCrossEntropyJob<T, Y, D>& job, Range rows) {
  if (job.rows_join()) return binary_cross_entropy_run(job, rows.begin, rows.size() * job.logits.cols());
  double total = 0;
  for (Index r = rows.begin; r < rows.end; ++r) {
    const double loss = binary_cross_entropy_run(job, r, job.logits.cols());
    if (job.row_losses.given()) job.row_losses[r] = loss;
    total += loss;
  }
  return total;
}
