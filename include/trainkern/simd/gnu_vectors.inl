// The primitives that GCC's and Clang's vector types give on any instruction set. plain_vectors.inl documents them.

using F32 = float __attribute__((vector_size(Target::vector_bytes)));
using F64 = double __attribute__((vector_size(Target::vector_bytes)));
using U32 = std::uint32_t __attribute__((vector_size(Target::vector_bytes)));
using U64 = std::uint64_t __attribute__((vector_size(Target::vector_bytes)));
using I32 = std::int32_t __attribute__((vector_size(Target::vector_bytes)));

template <class To, class From>
TRAINKERN_DETAIL_INLINE To as(From v) {
  return reinterpret_cast<To>(v);
}

// x - 0 is x for every x, -0 included, so these compile to a bare broadcast.
TRAINKERN_DETAIL_INLINE F32 splat(float x) { return x - F32{}; }
TRAINKERN_DETAIL_INLINE F64 splat(double x) { return x - F64{}; }
TRAINKERN_DETAIL_INLINE U32 splat(std::uint32_t x) { return x - U32{}; }

template <class V>
TRAINKERN_DETAIL_INLINE V load_bytes(const void* from) {
  V v;
  __builtin_memcpy(&v, from, sizeof v);
  return v;
}

template <class V>
TRAINKERN_DETAIL_INLINE void store_bytes(void* to, V v) {
  __builtin_memcpy(to, &v, sizeof v);
}

TRAINKERN_DETAIL_INLINE void store_halves(std::uint16_t* to, U32 v) { store_bytes(to, v); }

TRAINKERN_DETAIL_INLINE U32 odd_to_even(U32 v) { return as<U32>(as<U64>(v) >> 32); }

template <std::size_t run, std::size_t first, class V, std::size_t... lane>
TRAINKERN_DETAIL_INLINE V interleave_lanes(V a, V b, std::index_sequence<lane...> /*lanes*/) {
  return V{((lane & run) == 0 ? a : b)[(lane & ~run) + first * run]...};
}

template <std::size_t run, std::size_t first, class V>
TRAINKERN_DETAIL_INLINE V interleave(V a, V b) {
  return interleave_lanes<run, first>(a, b, std::make_index_sequence<sizeof a / sizeof a[0]>{});
}

TRAINKERN_DETAIL_INLINE F32 where_less(F32 a, F32 b, F32 yes, F32 no) { return a < b ? yes : no; }
TRAINKERN_DETAIL_INLINE F64 where_less(F64 a, F64 b, F64 yes, F64 no) { return a < b ? yes : no; }
TRAINKERN_DETAIL_INLINE F32 where_less(U32 a, U32 b, F32 yes, F32 no) { return as<I32>(a) < as<I32>(b) ? yes : no; }

// NOLINTNEXTLINE(misc-redundant-expression)
TRAINKERN_DETAIL_INLINE F32 unless_nan(F32 test, F32 v, F32 otherwise) { return test != test ? otherwise : v; }
