// What follows from the primitives, for every instruction set.

TRAINKERN_DETAIL_INLINE F32 load(const float* from) { return load_bytes<F32>(from); }
TRAINKERN_DETAIL_INLINE F64 load(const double* from) { return load_bytes<F64>(from); }
TRAINKERN_DETAIL_INLINE void store(float* to, F32 v) { store_bytes(to, v); }
TRAINKERN_DETAIL_INLINE void store(double* to, F64 v) { store_bytes(to, v); }

TRAINKERN_DETAIL_INLINE F32 load(const Eigen::bfloat16* from) {
  return as<F32>(load_high(reinterpret_cast<const std::uint16_t*>(from)));
}

/// Leaves the nearest bfloat16, ties to even, in the high halves. A NaN is replaced, since the carry could
/// make it a number.
TRAINKERN_DETAIL_INLINE U32 round_to_high(F32 v) {
  const U32 bits = as<U32>(v);
  const U32 is_odd = (bits >> 16) & 1U;
  const U32 rounded = bits + 0x7FFFU + is_odd;
  const U32 quiet_nan = splat(0x7FC00000U);
  return as<U32>(unless_nan(v, as<F32>(rounded), as<F32>(quiet_nan)));
}

TRAINKERN_DETAIL_INLINE void store(Eigen::bfloat16* to, F32 v) {
  store_high(reinterpret_cast<std::uint16_t*>(to), round_to_high(v));
}

template <class T>
inline constexpr Index lanes = Target::vector_bytes / size_of<Compute<T>>;

template <class V>
TRAINKERN_DETAIL_INLINE auto first_lane(V v) {
  return v[0];
}

/// a * b, for a product that must be rounded before it is added to. On a GPU it stops the compiler from fusing the two,
/// which it would do even across a select.
TRAINKERN_DETAIL_INLINE F32 rounded_product(F32 a, F32 b) { return a * b; }

/// Loads `count` elements, fewer than a vector's, and zeros for the rest. An instruction set may overload this.
template <class T>
TRAINKERN_DETAIL_NOINLINE auto load(const T* from, Index count) {
  T staged[lanes<T>]{};
  std::memcpy(static_cast<void*>(staged), from, static_cast<std::size_t>(count) * sizeof(T));
  return load(staged);
}

template <class T, class V>
TRAINKERN_DETAIL_NOINLINE void store(T* to, V v, Index count) {
  T staged[lanes<T>];
  store(staged, v);
  std::memcpy(static_cast<void*>(to), staged, static_cast<std::size_t>(count) * sizeof(T));
}

template <class T>
TRAINKERN_DETAIL_INLINE auto load(const T* from, Whole /*count*/) {
  return load(from);
}

template <class T, class V>
TRAINKERN_DETAIL_INLINE void store(T* to, V v, Whole /*count*/) {
  store(to, v);
}

/// Calls body(i, count) for i = 0, lanes, ... below size. Pass count on to load and store: it covers the last part.
template <class T, class Body>
TRAINKERN_DETAIL_INLINE void for_each_vector(Index size, Body body) {
  Index i = 0;
  for (; i + lanes<T> <= size; i += lanes<T>) body(i, Whole{});
  if (i < size) body(i, size - i);
}

/// The sum of the lanes, from the first to the last.
template <class T>
T sum_lanes(Vec<T> v) {
  T staged[lanes<T>];
  store(staged, v);
  T sum = 0;
  for (const T value : staged) sum += value;
  return sum;
}
