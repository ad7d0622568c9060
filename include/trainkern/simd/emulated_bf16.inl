/// VDPBF16PS, in a Bf16Mode. The product of two bfloat16 is exact, so it does not matter whether mul_add is fused.
TRAINKERN_DETAIL_INLINE F32 add_product(Target /*target*/, SoftwareBf16 /*instructions*/, F32 left, F32 right,
                                        F32 sum) {
  return mul_add(first_terms(left), first_terms(right), mul_add(second_terms(left), second_terms(right), sum));
}
