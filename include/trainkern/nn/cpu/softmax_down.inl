// The passes over a chunk of transposed logits.

/// The largest of `largest` and a column's logits, with their biases.
template <class T>
TRAINKERN_DETAIL_INLINE Vec<T> largest_down(Rows<const T> column, const T* biases, Index classes, Vec<T> largest) {
  constexpr Index chains = 4;
  Vec<T> chain[chains]{largest, largest, largest, largest};
  Index c = 0;
  for (; c + chains <= classes; c += chains) {
    TRAINKERN_DETAIL_UNROLL
    for (Index j = 0; j < chains; ++j) chain[j] = larger(chain[j], load(column[c + j]) + splat(biases[c + j]));
  }
  for (; c < classes; ++c) chain[0] = larger(chain[0], load(column[c]) + splat(biases[c]));
  return larger(larger(chain[0], chain[1]), larger(chain[2], chain[3]));
}

/// Adds the chunk, with its biases, to the sums of the classes before it, and leaves its marked exponentials.
template <class T>
void exponentiate_chunk(Target /*target*/, const LogitChunk<T> chunk, const T* biases, const SampleSums<T> sums,
                        const SoftmaxLoss& loss) {
  const Vec<T> zero = splat(T{0}), scale = splat_as<T>(loss.scale_of_shortfalls);
  for (Index i = 0; i < chunk.samples; i += lanes<T>) {
    const Rows<T> column = chunk.values.from(0, i);
    const Vec<T> largest_before = load(sums.largest + i);
    const Vec<T> largest = largest_down<T>(column, biases, chunk.classes, largest_before);
    store(sums.largest + i, largest);
    store(chunk.largest + i, largest);

    if (loss.smoothing > 0) {
      Vec<T> unmasked = load(sums.unmasked + i), weight = load(sums.weight + i);
      Vec<T> shortfall = weight * shortfall_of<T>(largest_before, largest, scale);
      for (Index c = 0; c < chunk.classes; ++c) {
        const Vec<T> logit = load(column[c]) + splat(biases[c]);
        unmasked = unmasked + one_if_unmasked<T>(logit);
        weight = mul_add(splat(chunk.weights[c]), one_if_unmasked<T>(logit), weight);
        shortfall = mul_add(splat(chunk.weights[c]), shortfall_of<T>(logit, largest, scale), shortfall);
      }
      store(sums.unmasked + i, unmasked);
      store(sums.weight + i, weight);
      store(sums.shortfall + i, load(sums.shortfall + i) + shortfall);
    }

    Vec<T> sum = zero;
    for (Index c = 0; c < chunk.classes; ++c) {
      const Vec<T> logit = load(column[c]) + splat(biases[c]);
      const Vec<T> exponential = exp_of_negative(logit - largest);
      sum = sum + exponential;
      store(column[c], marked_exponential<T>(logit, exponential));
    }
    store(sums.exponentials + i, mul_add(load(sums.exponentials + i), exp_of_negative(largest_before - largest), sum));
  }
}

/// Merges the sums of some runs of classes, which lie `stride` apart, into those of the first.
template <class T>
void merge_runs(Target /*target*/, const SampleSums<T> first, Index stride, Index runs, Range samples,
                const SoftmaxLoss& loss) {
  const Vec<T> zero = splat(T{0}), scale = splat_as<T>(loss.scale_of_shortfalls);
  for (Index i = samples.begin; i < samples.end; i += lanes<T>) {
    Vec<T> largest = load(first.largest + i), exponentials = zero, unmasked = zero, weight = zero, shortfall = zero;
    for (Index run = 1; run < runs; ++run) largest = larger(largest, load(first.largest + run * stride + i));
    for (Index run = 0; run < runs; ++run) {
      const SampleSums<T> part = first.from(run * stride + i);
      exponentials = mul_add(load(part.exponentials), exp_of_negative(load(part.largest) - largest), exponentials);
      if (loss.smoothing == 0) continue;
      const Vec<T> gap = shortfall_of<T>(load(part.largest), largest, scale);
      unmasked = unmasked + load(part.unmasked);
      weight = weight + load(part.weight);
      shortfall = shortfall + mul_add(load(part.weight), gap, load(part.shortfall));
    }
    store(first.largest + i, largest);
    store(first.exponentials + i, exponentials);
    store(first.unmasked + i, unmasked);
    store(first.weight + i, weight);
    store(first.shortfall + i, shortfall);
  }
}

/// Turns the exponentials into the logits' gradient, without the targets' terms, and sums that for each class.
/// `factors` is scratch for each sample.
template <class T>
void differentiate_chunk(Target /*target*/, const LogitChunk<T> chunk, const SampleFactors<T> all, T* factors,
                         T* class_sums) {
  for (Index i = 0; i < chunk.samples; i += lanes<T>)
    store(factors + i, load(all.factor + i) * exp_of_negative(load(chunk.largest + i) - load(all.largest + i)));

  for (Index c = 0; c < chunk.classes; ++c) {
    T* const row = chunk.values[c];
    const Vec<T> weight = splat(chunk.weights == nullptr ? T{1} : chunk.weights[c]);
    Vec<T> sum = splat(T{0});
    for (Index i = 0; i < chunk.samples; i += lanes<T>) {
      const Vec<T> gradient =
          softmax_gradient<T>(load(row + i), load(factors + i), weight * load(all.negative_spread + i));
      store(row + i, gradient);
      sum = sum + gradient;
    }
    class_sums[c] = total_of_lanes(sum)[0];
  }
}
