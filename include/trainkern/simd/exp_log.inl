// exp, log and softplus for any argument. All pass NaN on.

/// Relative error at most 3e-7. It is 0 below -87, and overflows where e^x does.
TRAINKERN_DETAIL_INLINE F32 exp_of(F32 x) {
  // The scale of the largest results would overflow before they do, so those are computed as e^(x - 8) * e^8.
  const F32 large = splat(80.0F);
  const F32 reduced = where_less(large, x, smaller(x, splat(90.0F)) - 8.0F, x);
  return exp_of_negative(reduced) * where_less(large, x, splat(2980.958F), splat(1.0F));
}

/// Relative error at most 1e-15. It is 0 below -708.
TRAINKERN_DETAIL_INLINE F64 exp_of(F64 x) {
  const F64 large = splat(700.0);
  const F64 reduced = where_less(large, x, smaller(x, splat(711.0)) - 8.0, x);
  return exp_of_negative(reduced) * where_less(large, x, splat(2980.9579870417283), splat(1.0));
}

/// Relative error at most 4e-7. A subnormal number counts as zero.
TRAINKERN_DETAIL_INLINE F32 log_of(F32 x) {
  // x = 2^exponent * mantissa, with the mantissa in [sqrt(1/2), sqrt(2)).
  constexpr std::uint32_t one = 0x3F800000, root_of_half = 0x3F3504F3, two_to_23 = 0x4B000000;
  const U32 shifted = as<U32>(x) + (one - root_of_half);
  const F32 exponent = as<F32>(shifted >> 23 | two_to_23) - (0x1p23F + 127);
  const F32 mantissa = as<F32>((shifted & 0x007FFFFFU) + root_of_half);
  const F32 of_normal = mul_add(exponent, splat(0.693147181F), log1p_of_fraction(mantissa - 1.0F));

  const F32 infinity = splat(Limits<float>::infinity);
  const F32 of_small = where_less(x, splat(0.0F), splat(std::numeric_limits<float>::quiet_NaN()), -infinity);
  return where_less(x, splat(Limits<float>::smallest_normal), of_small, where_less(x, infinity, of_normal, x));
}

inline F64 log_of(F64 x) {
  return each_lane<double>(x, [](double value) { return std::log(value); });
}

/// log(1 + e^x). Relative error at most 6e-7 in float, from -87 on.
template <class T>
TRAINKERN_DETAIL_INLINE Vec<T> softplus_of(Vec<T> x) {
  return larger(x, splat(T{0})) + log1p_of_fraction(exp_of_negative(-magnitude<T>(x)));
}
