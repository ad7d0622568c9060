// What follows from the primitives lane by lane, for every instruction set and the GPU.

/// The vector that arithmetic on T is done in.
template <class T>
using Vec = std::conditional_t<std::is_same_v<Compute<T>, double>, F64, F32>;

/// A factor that was worked out in double, in every lane.
template <class C>
TRAINKERN_DETAIL_INLINE Vec<C> splat_as(double x) {
  return splat(static_cast<C>(x));
}

/// Where either is NaN, these give a.
template <class V>
TRAINKERN_DETAIL_INLINE V larger(V a, V b) {
  return where_less(a, b, b, a);
}
template <class V>
TRAINKERN_DETAIL_INLINE V smaller(V a, V b) {
  return where_less(b, a, b, a);
}

/// |v|, by clearing the sign bit.
template <class C>
TRAINKERN_DETAIL_INLINE Vec<C> magnitude(Vec<C> v) {
  const U32 sign = as<U32>(splat(-C{0}));
  return as<Vec<C>>((as<U32>(v) | sign) ^ sign);
}
