// The functions of activations.inl in double, with a relative error of at most 1e-15.

struct DoubleExponential {
  F64 scale, fraction;
};

/// For |x| <= 708.
inline DoubleExponential exponential(F64 x) {
  const F64 rounder = splat(0x1.8p52);
  const F64 n = mul_add(x, splat(1.4426950408889634), rounder) - rounder;
  const F64 r = mul_add(n, splat(-1.9082149292705877e-10), mul_add(n, splat(-0.6931471803691238), x));
  // Taylor's series of (e^r - 1 - r) / r^2.
  double coefficient = 1.0 / 6227020800;  // 1 / 13!
  F64 series = splat(coefficient);
  TRAINKERN_DETAIL_UNROLL
  for (int power = 13; power > 2; --power) {
    coefficient *= power;
    series = mul_add(series, r, splat(coefficient));
  }
  // Adding 2^20 leaves the scale's biased exponent in the low bits of the high word, and zeros in the low word.
  return {as<F64>(as<U32>(n + (0x1p20 + 1023)) << 20), mul_add(r * r, series, r)};
}

TRAINKERN_DETAIL_INLINE F64 clamp(F64 x, F64 low, F64 high) { return smaller(larger(x, low), high); }

/// Below -708 the result stays at 3.3e-308.
inline F64 sigmoid(F64 x) {
  const DoubleExponential e = exponential(-clamp(x, splat(-708.0), splat(40.0)));
  return 1.0 / mul_add(e.scale, e.fraction, e.scale + 1.0);
}

inline F64 tanh(F64 x) {
  const DoubleExponential e = exponential(clamp(x + x, splat(-40.0), splat(40.0)));
  return mul_add(e.scale, e.fraction, e.scale - 1.0) / mul_add(e.scale, e.fraction, e.scale + 1.0);
}

/// It is exactly 1 at 0, and exactly 0 below -708.
inline F64 exp_of_negative(F64 x) {
  const DoubleExponential e = exponential(x);
  return where_less(x, splat(-708.0), splat(0.0), mul_add(e.scale, e.fraction, e.scale));
}

inline F64 log1p_of_fraction(F64 x) {
  return each_lane<double>(x, [](double value) { return std::log1p(value); });
}

/// The normal distribution's mass below x.
template <class V>
V normal_mass_below(V x) {
  return each_lane<double>(x, [](double value) { return std::erfc(value * -0.7071067811865476) / 2; });
}

inline F64 activate_lanes(Activation activation, F64 x) {
  switch (activation) {
    case Activation::tanh:
      return tanh(x);
    case Activation::sigmoid:
      return sigmoid(x);
    case Activation::relu:
      return larger(x, splat(0.0));
    case Activation::hard_sigmoid:
      return clamp(x / 6.0 + 0.5, splat(0.0), splat(1.0));
    default:
      return x;
  }
}
