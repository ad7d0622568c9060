/// What AVX-512 BF16 does in one instruction.
TRAINKERN_DETAIL_INLINE F32 add_product(Target /*target*/, test::EmulatedPairs /*kind*/, F32 left, F32 right, F32 sum) {
  const F32 with_second = mul_add(term_of(left, true), term_of(right, true), sum);
  return mul_add(term_of(left, false), term_of(right, false), with_second);
}
