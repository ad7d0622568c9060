// The loops of activations and of their gradients.

/// d * the slope where the activation's value is y. Where it is flat, that is zero for any d.
template <Activation activation, class C>
TRAINKERN_DETAIL_INLINE Vec<C> gradient_at_output(Vec<C> y, Vec<C> d) {
  const Vec<C> zero = splat(C{0}), one = splat(C{1});
  if constexpr (activation == Activation::tanh) {
    return d * mul_add(-y, y, one);
  } else if constexpr (activation == Activation::sigmoid) {
    return d * (y * (one - y));
  } else if constexpr (activation == Activation::relu) {
    return where_less(zero, y, d, zero);
  } else if constexpr (activation == Activation::hard_sigmoid) {
    return where_less(zero, y, where_less(y, one, d / C{6}, zero), zero);
  } else {
    static_assert(activation == Activation::linear);
    return d;
  }
}

/// The same for a slope that is known.
template <class C>
TRAINKERN_DETAIL_INLINE Vec<C> gradient_at_slope(Vec<C> slope, Vec<C> d) {
  return where_less(magnitude<C>(slope), splat(Limits<C>::smallest_normal), splat(C{0}), d * slope);
}

template <Activation activation, class C>
TRAINKERN_DETAIL_INLINE ValueAndSlope<C> value_and_slope(Vec<C> x) {
  if constexpr (is_self_gated(activation)) {
    return self_gated<activation, C>(x);
  } else {
    const Vec<C> y = activate_lanes(activation, x);
    return {y, gradient_at_output<activation, C>(y, splat(C{1}))};
  }
}

template <Activation activation, class X, class Out>
TRAINKERN_DETAIL_NOINLINE void activate_rows(Target /*target*/, Fixed<activation> /*activation*/,
                                             const ActivationPatch<X, Out>& patch) {
  using C = Compute<X>;
  const C* const bias = patch.bias;
  for (Index r = 0; r < patch.rows; ++r) {
    const X* const x = patch.x[r];
    Out* const out = patch.out[r];
    C* const slopes = patch.slopes.data == nullptr ? nullptr : patch.slopes[r];
    for_each_vector<X>(patch.cols, [=](Index c, auto count) {
      const Vec<C> sum = bias == nullptr ? load(x + c, count) : load(x + c, count) + load(bias + c, count);
      const ValueAndSlope<C> result = value_and_slope<activation, C>(sum);
      store(out + c, result.value, count);
      if (slopes != nullptr) store(slopes + c, result.slope, count);
    });
  }
}

template <Kept kept, Activation activation, class C>
TRAINKERN_DETAIL_INLINE Vec<C> gradient_from(Vec<C> value, Vec<C> d) {
  if constexpr (kept == Kept::slopes) {
    return gradient_at_slope<C>(value, d);
  } else if constexpr (kept == Kept::outputs) {
    return gradient_at_output<activation, C>(value, d);
  } else if constexpr (is_self_gated(activation)) {
    return d * self_gated<activation, C>(value).slope;
  } else {
    return gradient_at_output<activation, C>(activate_lanes(activation, value), d);
  }
}

template <Kept kept, Activation activation, class X, class DOut, class DX>
TRAINKERN_DETAIL_NOINLINE void differentiate_rows(Target /*target*/, Fixed<activation> /*activation*/,
                                                  const GradientPatch<X, DOut, DX>& patch) {
  for (Index r = 0; r < patch.rows; ++r) {
    const X* const values = patch.kept[r];
    const DOut* const d_out = patch.d_out[r];
    DX* const d_x = patch.d_x[r];
    for_each_vector<X>(patch.cols, [=](Index c, auto count) {
      store(d_x + c, gradient_from<kept, activation, Compute<X>>(load(values + c, count), load(d_out + c, count)),
            count);
    });
  }
}
