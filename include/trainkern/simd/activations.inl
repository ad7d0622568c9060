// Sigmoid and tanh. Both are finite for every input but NaN, which they pass on, and reach 1 exactly.

/// e^x as scale * (1 + fraction), where scale is a power of two. Apart, they also give e^x - 1 without cancellation.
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
  const Exponential e = exponential(clamp(0.0F - x, splat(-20.0F), splat(87.0F)));
  return 1.0F / mul_add(e.scale, e.fraction, e.scale + 1.0F);
}

/// Relative error at most 3e-7.
TRAINKERN_DETAIL_INLINE F32 tanh(F32 x) {
  const Exponential e = exponential(clamp(x + x, splat(-20.0F), splat(20.0F)));
  return mul_add(e.scale, e.fraction, e.scale - 1.0F) / mul_add(e.scale, e.fraction, e.scale + 1.0F);
}
