// Making words, and taking them apart, without instructions for it.

/// Word i holds the nearest bfloat16 of first[i] and of second[i].
TRAINKERN_DETAIL_INLINE F32 words_of(SoftwareBf16 /*instructions*/, F32 first, F32 second) {
  return as<F32>(round_to_high(first) >> 16 | (round_to_high(second) & 0xFFFF0000U));
}

/// Stores a vector of words that hold the terms of `low`, and then those of `high`.
TRAINKERN_DETAIL_INLINE void store_words(SoftwareBf16 /*instructions*/, float* to, F32 low, F32 high) {
  auto* const halves = reinterpret_cast<Eigen::bfloat16*>(to);
  store(halves, low);
  store(halves + lanes<float>, high);
  if constexpr (std::endian::native == std::endian::big) {
    const U32 words = as<U32>(load(to));
    store(to, as<F32>(words << 16 | words >> 16));
  }
}

TRAINKERN_DETAIL_INLINE F32 first_terms(F32 words) { return as<F32>(as<U32>(words) << 16); }
TRAINKERN_DETAIL_INLINE F32 second_terms(F32 words) { return as<F32>(as<U32>(words) & 0xFFFF0000U); }
