// Exponentials and activations. All pass NaN on. Sigmoid and tanh are finite for every other input, and reach 1
// exactly.

/// e^x as scale * (1 + fraction), where scale is a power of two. Kept separate, they give e^x - 1 without cancellation.
struct Exponential {
  F32 scale, fraction;
};

/// For |x| <= 87.
TRAINKERN_DETAIL_INLINE Exponential exponential(F32 x) {
  // Adding this leaves round(x / ln 2) + 127, the biased exponent of the scale, in the low bits.
  const F32 rounder = splat(0x1.8p23F + 127);
  const F32 biased = mul_add(x, splat(1.44269504F), rounder);
  const F32 n = biased - rounder;
  // ln 2 in two parts; the first has so few bits that its product is exact.
  const F32 r = mul_add(n, splat(-1.42860677e-6F), mul_add(n, splat(-0.693145752F), x));
  // A minimax fit of (e^r - 1 - r) / r^2 on |r| <= ln 2 / 2.
  const F32 square = r * r;
  const F32 low = mul_add(r, splat(0.16666543F), splat(0.49999997F));
  const F32 high = mul_add(square, splat(0.0013882521F), mul_add(r, splat(0.0083665205F), splat(0.0416672F)));
  return {as<F32>(as<U32>(biased) << 23), mul_add(square, mul_add(square, high, low), r)};
}

/// Relative error at most 3e-7 for x >= -87; below that the result stays at 1.6e-38.
TRAINKERN_DETAIL_INLINE F32 sigmoid(F32 x) {
  const Exponential e = exponential(-clamp(x, splat(-87.0F), splat(20.0F)));
  return 1.0F / mul_add(e.scale, e.fraction, e.scale + 1.0F);
}

/// Relative error at most 3e-7.
TRAINKERN_DETAIL_INLINE F32 tanh(F32 x) {
  const Exponential e = exponential(clamp(x + x, splat(-20.0F), splat(20.0F)));
  return mul_add(e.scale, e.fraction, e.scale - 1.0F) / mul_add(e.scale, e.fraction, e.scale + 1.0F);
}

/// e^x for x <= 0, with a relative error of at most 2e-7. It is exactly 1 at 0, and exactly 0 below -87.
TRAINKERN_DETAIL_INLINE F32 exp_of_negative(F32 x) {
  const Exponential e = exponential(x);
  return where_less(x, splat(-87.0F), splat(0.0F), mul_add(e.scale, e.fraction, e.scale));
}

/// log(1 + x) for x in [0, 1], with a relative error of at most 3e-7.
TRAINKERN_DETAIL_INLINE F32 log1p_of_fraction(F32 x) {
  // The series of 2 atanh(s), where s is at most a third.
  const F32 s = x / (x + 2.0F);
  const F32 square = s * s;
  F32 series = splat(2.0F / 13);
  TRAINKERN_DETAIL_UNROLL
  for (int power = 11; power > 0; power -= 2) series = mul_add(series, square, splat(2.0F / static_cast<float>(power)));
  return s * series;
}

/// The activation of each lane. Not for the self-gated ones, which are in self_gated.inl.
TRAINKERN_DETAIL_INLINE F32 activate_lanes(Activation activation, F32 x) {
  switch (activation) {
    case Activation::tanh:
      return tanh(x);
    case Activation::sigmoid:
      return sigmoid(x);
    case Activation::relu:
      return larger(x, splat(0.0F));
    case Activation::hard_sigmoid:
      return clamp(x / 6.0F + 0.5F, splat(0.0F), splat(1.0F));
    default:
      return x;
  }
}
