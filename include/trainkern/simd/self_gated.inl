// GELU and SiLU, which are x F(x) for a symmetric distribution F. They are computed from its lower tail, so nothing
// cancels or overflows. They pass NaN on, and have their limits at infinity.
//
// In float, the error of a value is at most 3e-7 |x|, and that of a slope 4e-7.

/// F(-a) and its density, for a >= 0.
template <class C>
struct LowerTail {
  Vec<C> mass, density;
};

template <class C>
TRAINKERN_DETAIL_INLINE LowerTail<C> normal_tail(Vec<C> a) {
  const Vec<C> bell = exp_of_negative(a * a * C{-0.5});
  const Vec<C> density = bell * static_cast<C>(0.3989422804014327);
  if constexpr (std::is_same_v<C, double>) {
    return {normal_mass_below(-a), density};
  } else {
    // A minimax fit of mass / (bell t), in relative error.
    const F32 t = 1.0F / mul_add(a, splat(0.3F), splat(1.0F));
    F32 fit = mul_add(splat(0.036037462F), t, splat(-0.158718389F));
    fit = mul_add(mul_add(fit, t, splat(0.208972754F)), t, splat(-0.0561033539F));
    fit = mul_add(mul_add(fit, t, splat(0.129847362F)), t, splat(0.0995218667F));
    fit = mul_add(mul_add(fit, t, splat(0.120817085F)), t, splat(0.119625153F));
    return {fit * (bell * t), density};
  }
}

/// For F = sigmoid(u), from u and its slope at a.
template <class C>
TRAINKERN_DETAIL_INLINE LowerTail<C> logistic_tail(Vec<C> u, Vec<C> slope_of_u) {
  const Vec<C> e = exp_of_negative(-u);
  const Vec<C> upper = C{1} / (e + C{1});
  const Vec<C> mass = e * upper;
  return {mass, mass * upper * slope_of_u};
}

template <Activation activation, class C>
TRAINKERN_DETAIL_INLINE LowerTail<C> lower_tail(Vec<C> a) {
  if constexpr (activation == Activation::gelu) {
    return normal_tail<C>(a);
  } else if constexpr (activation == Activation::silu) {
    return logistic_tail<C>(a, splat(C{1}));
  } else {
    const Vec<C> square = a * a, linear = splat_as<C>(GeluTanh::linear);
    return logistic_tail<C>(a * mul_add(square, splat_as<C>(GeluTanh::cubic), linear),
                            mul_add(square, splat_as<C>(3 * GeluTanh::cubic), linear));
  }
}

template <class C>
struct ValueAndSlope {
  Vec<C> value, slope;
};

template <Activation activation, class C>
TRAINKERN_DETAIL_INLINE ValueAndSlope<C> self_gated(Vec<C> x) {
  const Vec<C> zero = splat(C{0}), past_every_tail = splat(C{1000});
  const Vec<C> a = smaller(larger(x, -x), past_every_tail);
  const LowerTail<C> tail = lower_tail<activation, C>(a);
  const Vec<C> slope_below = mul_add(-a, tail.density, tail.mass);
  return {mul_add(-a, tail.mass, larger(x, zero)), where_less(x, zero, slope_below, C{1} - slope_below)};
}
