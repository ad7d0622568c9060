// Numbers that are not negative, with an exponent of their own. A product of any number of probabilities keeps the
// relative precision of C, which logarithms lose as they grow, and a sum needs no exp or log.

/// mantissa * 2^exponent, where the exponent is a whole number. Zero has the exponent minus infinity.
template <class C>
struct Extended {
  Vec<C> mantissa, exponent;
};

/// Adding `offset` to a whole number leaves it, with the bias of C's exponents, `shift` bits below their place.
template <class C>
struct ExponentField {
  static constexpr bool is_float = std::is_same_v<C, float>;
  static constexpr int shift = is_float ? 23 : 20;
  static constexpr C bias = is_float ? 127 : 1023, base = C{1 << shift}, offset = base + bias;
};

/// 2^n for a whole n <= 0. It is 0 below the normal numbers, and for NaN.
template <class C>
TRAINKERN_DETAIL_INLINE Vec<C> power_of_two(Vec<C> n) {
  using Field = ExponentField<C>;
  return as<Vec<C>>(as<U32>(larger(splat(-Field::bias), n) + Field::offset) << Field::shift);
}

/// The plain number x / 2^exponent, for an exponent that is no smaller than that of x.
template <class C>
TRAINKERN_DETAIL_INLINE Vec<C> in_units_of(Vec<C> exponent, Extended<C> x) {
  return x.mantissa * power_of_two<C>(x.exponent - exponent);
}

template <class C>
TRAINKERN_DETAIL_INLINE Extended<C> extended_sum(Extended<C> a, Extended<C> b) {
  const Vec<C> exponent = larger(a.exponent, b.exponent);
  return {mul_add(a.mantissa, power_of_two<C>(a.exponent - exponent), in_units_of(exponent, b)), exponent};
}

template <class C>
TRAINKERN_DETAIL_INLINE Extended<C> extended_product(Extended<C> a, Extended<C> b) {
  return {a.mantissa * b.mantissa, a.exponent + b.exponent};
}

/// The same number with a mantissa in [1, 2). Sums and products let that drift.
template <class C>
TRAINKERN_DETAIL_INLINE Extended<C> renormalized(Extended<C> x) {
  using Field = ExponentField<C>;
  const U32 bits = as<U32>(x.mantissa), field = bits & as<U32>(splat(Limits<C>::infinity));
  const Vec<C> gained = as<Vec<C>>(field >> Field::shift | as<U32>(splat(Field::base))) - Field::offset;
  return {as<Vec<C>>((bits ^ field) | as<U32>(splat(C{1}))), x.exponent + gained};
}

/// e^x for x <= 0, minus infinity too.
template <class C>
TRAINKERN_DETAIL_INLINE Extended<C> extended_exp(Vec<C> x) {
  constexpr C rounder = C{1.5} / Limits<C>::epsilon;
  const Vec<C> log2_e = splat(std::numbers::log2e_v<C>), one = splat(C{1});
  const Vec<C> whole = mul_add(x, log2_e, splat(rounder)) - rounder;
  // Beyond the numbers that have a fraction, this may be anything.
  const Vec<C> fraction = smaller(larger(-one, mul_add(x, log2_e, -whole)), one);
  const auto e = exponential(fraction * std::numbers::ln2_v<C>);
  return {mul_add(e.scale, e.fraction, e.scale), whole};
}
