// The forward-backward algorithm of CTC, in Extended numbers, with a blank and a label in each lane.
//
// Forwards, a path reaches blank j from itself or from label j - 1. It reaches label j from itself, from blank j, or
// from label j - 1 unless that is the same class. Backwards it is the same, with the labels j and j - 1 exchanged.
// Steps emit with e^(logit - largest), so the softmax's sums enter the loss alone.

template <class T>
TRAINKERN_DETAIL_INLINE Extended<T> load_extended(ExtendedArray<T> from, Index i) {
  return {load(from.mantissas + i), load(from.exponents + i)};
}

template <class T>
TRAINKERN_DETAIL_INLINE void store_extended(ExtendedArray<T> to, Index i, Extended<T> x) {
  store(to.mantissas + i, x.mantissa);
  store(to.exponents + i, x.exponent);
}

template <class T>
struct CtcArrivals {
  Extended<T> blank, label;
};

/// What reaches the blanks from j on, and their own labels, from the states of the neighbouring step.
template <class T>
TRAINKERN_DETAIL_INLINE CtcArrivals<T> arrivals(ExtendedArray<T> blanks, ExtendedArray<T> own_labels,
                                                ExtendedArray<T> other_labels, const T* repeats, Index j) {
  const Extended<T> blank = load_extended(blanks, j), at_blank = extended_sum(blank, load_extended(other_labels, j));
  const Vec<T> zero = splat(T{0}), is_repeat = load(repeats + j);
  const Extended<T> entering{where_less(zero, is_repeat, blank.mantissa, at_blank.mantissa),
                             where_less(zero, is_repeat, blank.exponent, at_blank.exponent)};
  return {at_blank, extended_sum(load_extended(own_labels, j), entering)};
}

/// Puts all the weight on one blank.
template <class T>
void start_at_blank(CtcStates<T> states, Index stride, Index blank) {
  for (const ExtendedArray<T> array : std::array{states.blanks, states.labels}) {
    std::fill_n(array.mantissas, stride, T{1});
    std::fill_n(array.exponents, stride, -Limits<T>::infinity);
  }
  states.blanks.exponents[blank] = 0;
}

/// Lists the logits of the labels at one step, and returns what a blank emits.
template <class T>
TRAINKERN_DETAIL_INLINE Extended<T> gather_step(const CtcSample<T>& sample, const T* logits, Vec<T> largest) {
  T* const listed = sample.label_logits() + 1;
  const Index* const labels = sample.labels;
  for (Index j = 0, count = sample.count; j < count; ++j) listed[j] = logits[labels[j]];
  return extended_exp<T>(splat(logits[sample.blank]) - largest);
}

/// Returns the sample's loss, and leaves the softmax's sums and the states of each step.
template <class T>
double ctc_forward(const CtcSample<T>& sample) {
  const Index count = sample.count, classes = sample.classes;
  const T* const repeats = sample.repeats();
  const T* const label_logits = sample.label_logits() + 1;
  start_at_blank(sample.forward_states(0), sample.stride(), 0);
  double log_of_sums = 0;
  for (Index t = 0; t < sample.steps; ++t) {
    const T* const logits = sample.logits + t * sample.logits_stride;
    const Index to_later_logits = 2 * sample.logits_stride * size_of<T>;
    const Vec<T> largest = largest_logit(logits, classes);
    const double sum = sum_along_row<T>(classes, [=](Index i, auto some) {
      prefetch(logits + i, to_later_logits);
      return exp_of_negative(load_logits(logits + i, some) - largest);
    });
    sample.sums[t] = SoftmaxSums{.largest = largest[0], .exponentials = sum};
    log_of_sums += std::log(sum);

    const Extended<T> of_blank = gather_step(sample, logits, largest);
    const CtcStates<T> before = sample.forward_states(t), after = sample.forward_states(t + 1);
    after.labels.mantissas[0] = 1;
    after.labels.exponents[0] = -Limits<T>::infinity;
    for (Index j = 0; j <= count; j += lanes<T>) {
      const CtcArrivals<T> reaching = arrivals(before.blanks, before.labels.from(1), before.labels, repeats, j);
      const Extended<T> of_labels = extended_exp<T>(load(label_logits + j) - largest);
      store_extended(after.blanks, j, renormalized(extended_product(reaching.blank, of_blank)));
      store_extended(after.labels, j + 1, renormalized(extended_product(reaching.label, of_labels)));
    }
  }
  if (std::isnan(log_of_sums)) return log_of_sums;

  // Paths end on the last label, or on the blank after it.
  const CtcStates<T> last = sample.forward_states(sample.steps);
  const auto at_end = [&](ExtendedArray<T> array) {
    return Extended<T>{splat(array.mantissas[count]), splat(array.exponents[count])};
  };
  const Extended<T> total = extended_sum(at_end(last.blanks), at_end(last.labels));
  if (total.exponent[0] == -Limits<T>::infinity) return Limits<double>::infinity;
  return log_of_sums - std::log(double{total.mantissa[0]}) - total.exponent[0] * std::numbers::ln2;
}

/// Takes the backward states over step t, and leaves the weight of all paths through each of its states. Returns their
/// largest exponent.
template <class T>
TRAINKERN_DETAIL_INLINE Vec<T> ctc_step_backward(const CtcSample<T>& sample, Index t) {
  const Vec<T> largest = splat_as<T>(sample.sums[t].largest);
  const Extended<T> of_blank = gather_step(sample, sample.logits + t * sample.logits_stride, largest);
  const CtcStates<T> states = sample.backward_states(), up_to = sample.forward_states(t + 1);
  const CtcStates<T> through = sample.posteriors();
  const T* const repeats = sample.repeats();
  const T* const label_logits = sample.label_logits();
  Vec<T> top = splat(-Limits<T>::infinity);
  for (Index j = 0, count = sample.count; j <= count; j += lanes<T>) {
    const CtcArrivals<T> reaching = arrivals(states.blanks, states.labels, states.labels.from(1), repeats, j);
    const Extended<T> through_blank = extended_product(reaching.blank, load_extended(up_to.blanks, j));
    const Extended<T> through_label = extended_product(reaching.label, load_extended(up_to.labels, j));
    store_extended(through.blanks, j, through_blank);
    store_extended(through.labels, j, through_label);
    top = larger(top, larger(through_blank.exponent, through_label.exponent));

    const Extended<T> of_labels = extended_exp<T>(load(label_logits + j) - largest);
    store_extended(states.blanks, j, renormalized(extended_product(reaching.blank, of_blank)));
    store_extended(states.labels, j, renormalized(extended_product(reaching.label, of_labels)));
  }
  return largest_of_lanes(top);
}

/// d_logits = softmax - the share of the paths that emit each class. Each step divides by its own total of the paths,
/// and not by the forward's, so that the rounding errors of the other steps cancel.
template <class T>
void ctc_backward(const CtcSample<T>& sample) {
  const CtcStates<T> through = sample.posteriors();
  const Index count = sample.count;
  const Index* const labels = sample.labels;
  start_at_blank(sample.backward_states(), sample.stride(), count);
  for (Index t = sample.steps - 1; t >= 0; --t) {
    const Vec<T> top = ctc_step_backward(sample, t);
    Vec<T> in_blanks = splat(T{0}), in_labels = in_blanks;
    for (Index j = 0; j <= count; j += lanes<T>) {
      const Vec<T> in_label = in_units_of(top, load_extended(through.labels, j));
      store(through.labels.mantissas + j, in_label);
      in_labels = in_labels + in_label;
      in_blanks = in_blanks + in_units_of(top, load_extended(through.blanks, j));
    }
    const T blank_weight = total_of_lanes(in_blanks)[0];
    const auto per_weight = static_cast<T>(sample.gradient_scale / (blank_weight + total_of_lanes(in_labels)[0]));

    const T* const logits = sample.logits + t * sample.logits_stride;
    T* const d_logits = sample.d_logits + t * sample.d_logits_stride;
    const Vec<T> largest = splat_as<T>(sample.sums[t].largest);
    const Vec<T> factor = splat_as<T>(sample.gradient_scale / sample.sums[t].exponentials);
    const Index to_earlier_logits = -2 * sample.logits_stride * size_of<T>;
    const Index to_earlier_gradient = -2 * sample.d_logits_stride * size_of<T>;
    for_each_vector<T>(sample.classes, [=](Index i, auto some) {
      prefetch(logits + i, to_earlier_logits);
      prefetch(d_logits + i, to_earlier_gradient);
      store(d_logits + i, exp_of_negative(load_logits(logits + i, some) - largest) * factor, some);
    });
    d_logits[sample.blank] -= blank_weight * per_weight;
    for (Index j = 0; j < count; ++j) d_logits[labels[j]] -= through.labels.mantissas[j + 1] * per_weight;
  }
}

/// Returns the loss of a sample that has at least one step. Unless that is infinite, it writes those steps' gradient.
template <class T>
double ctc_of_sample(Target /*target*/, const CtcSample<T>& sample) {
  std::fill_n(sample.label_logits(), sample.stride(), -Limits<T>::infinity);
  std::fill_n(sample.repeats(), sample.stride(), T{0});
  for (Index j = 1; j < sample.count; ++j) sample.repeats()[j] = sample.labels[j] == sample.labels[j - 1] ? 1 : 0;
  const double loss = ctc_forward(sample);
  if (sample.d_logits != nullptr && loss != Limits<double>::infinity) ctc_backward(sample);
  return loss;
}
