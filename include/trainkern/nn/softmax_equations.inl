// The terms of SoftmaxSums and of the gradient, for one vector of logits.

template <class C>
TRAINKERN_DETAIL_INLINE Vec<C> lowest_finite() {
  return splat(Limits<C>::lowest);
}

template <class C>
TRAINKERN_DETAIL_INLINE Vec<C> masked_logit() {
  return splat(-Limits<C>::infinity);
}

template <class C>
TRAINKERN_DETAIL_INLINE Vec<C> one_if_unmasked(Vec<C> logit) {
  return where_less(logit, lowest_finite<C>(), splat(C{0}), splat(C{1}));
}

template <class C>
TRAINKERN_DETAIL_INLINE Vec<C> shortfall_of(Vec<C> logit, Vec<C> largest, Vec<C> scale) {
  return where_less(logit, lowest_finite<C>(), splat(C{0}), scale * largest - scale * logit);
}

/// e^(z - largest) for the gradient to use later, but negative where the class is masked.
template <class C>
TRAINKERN_DETAIL_INLINE Vec<C> marked_exponential(Vec<C> logit, Vec<C> exponential) {
  return where_less(logit, lowest_finite<C>(), splat(C{-1}), exponential);
}

/// The gradient of a class that is not the target.
template <class C>
TRAINKERN_DETAIL_INLINE Vec<C> softmax_gradient(Vec<C> marked, Vec<C> factor, Vec<C> negative_spread) {
  return where_less(marked, splat(C{0}), splat(C{0}), mul_add(marked, factor, negative_spread));
}
