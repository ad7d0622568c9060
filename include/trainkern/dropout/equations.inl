// Dropout's equations, for one vector of elements.

/// scale * x, but exactly zero where an element's 16-bit draw is below the threshold.
TRAINKERN_DETAIL_INLINE F32 dropout_of(F32 x, F32 scale, U32 draws, U32 threshold) {
  return where_less(draws, threshold, splat(0.0F), rounded_product(x, scale));
}

template <class V>
TRAINKERN_DETAIL_INLINE V bias_dropout_add_of(V x, V bias, V residual, V scale, U32 draws, U32 threshold) {
  return dropout_of(x + bias, scale, draws, threshold) + residual;
}
