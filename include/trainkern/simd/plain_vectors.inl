// Vectors in standard C++, for an unknown compiler or CPU, and the meaning of what gnu_vectors.inl provides.

/// A vector with lane-wise operators. A scalar operand stands for itself in every lane.
template <class T>
struct Pack {
  static constexpr std::size_t size = Target::vector_bytes / sizeof(T);
  T lane[size];

  Pack() = default;
  TRAINKERN_DETAIL_INLINE Pack(T x) {
    for (T& value : lane) value = x;
  }

  T& operator[](std::size_t i) { return lane[i]; }
  T operator[](std::size_t i) const { return lane[i]; }

#define TRAINKERN_DETAIL_LANE_WISE(op, Right, right)                 \
  TRAINKERN_DETAIL_INLINE friend Pack operator op(Pack a, Right b) { \
    for (std::size_t i = 0; i < size; ++i) a[i] = a[i] op right;     \
    return a;                                                        \
  }
  TRAINKERN_DETAIL_LANE_WISE(+, Pack, b[i])
  TRAINKERN_DETAIL_LANE_WISE(-, Pack, b[i])
  TRAINKERN_DETAIL_LANE_WISE(*, Pack, b[i])
  TRAINKERN_DETAIL_LANE_WISE(/, Pack, b[i])
  TRAINKERN_DETAIL_LANE_WISE(&, Pack, b[i])
  TRAINKERN_DETAIL_LANE_WISE(|, Pack, b[i])
  TRAINKERN_DETAIL_LANE_WISE(^, Pack, b[i])
  TRAINKERN_DETAIL_LANE_WISE(<<, int, b)
  TRAINKERN_DETAIL_LANE_WISE(>>, int, b)
#undef TRAINKERN_DETAIL_LANE_WISE

  TRAINKERN_DETAIL_INLINE friend Pack operator-(Pack a) {
    for (T& value : a.lane) value = -value;
    return a;
  }
};

using F32 = Pack<float>;
using F64 = Pack<double>;
using U32 = Pack<std::uint32_t>;

/// The same bits as another vector type.
template <class To, class From>
To as(From v) {
  return std::bit_cast<To>(v);
}

template <class T>
TRAINKERN_DETAIL_INLINE Pack<T> splat(T x) {
  return x;
}

/// No load or store needs alignment.
template <class V>
V load_bytes(const void* from) {
  V v;
  std::memcpy(v.lane, from, sizeof v);
  return v;
}

template <class V>
void store_bytes(void* to, V v) {
  std::memcpy(to, v.lane, sizeof v);
}

/// Stores each lane as two values, the low half first.
inline void store_halves(std::uint16_t* to, U32 v) {
  for (std::size_t i = 0; i < 2 * U32::size; ++i) to[i] = static_cast<std::uint16_t>(v[i / 2] >> (i % 2 * 16));
}

/// Moves each odd lane into the even lane before it. The odd lanes are left unspecified.
inline U32 odd_to_even(U32 v) {
  for (std::size_t i = 0; i < U32::size; i += 2) v[i] = v[i + 1];
  return v;
}

/// Cuts a and b into runs of `run` lanes, and takes every other run from `first` on, of a and of b in turn.
template <std::size_t run, std::size_t first, class V>
V interleave(V a, V b) {
  V v;
  for (std::size_t i = 0; i < V::size; ++i) v[i] = ((i & run) == 0 ? a : b)[(i & ~run) + first * run];
  return v;
}

/// a < b ? yes : no. Integers must be below 2^31.
template <class T, class V>
V where_less(Pack<T> a, Pack<T> b, V yes, V no) {
  for (std::size_t i = 0; i < V::size; ++i) no[i] = a[i] < b[i] ? yes[i] : no[i];
  return no;
}

/// v, but `otherwise` where `test` is NaN.
inline F32 unless_nan(F32 test, F32 v, F32 otherwise) {
  for (std::size_t i = 0; i < F32::size; ++i) v[i] = std::isnan(test[i]) ? otherwise[i] : v[i];
  return v;
}
