// Dropout in the epilogue of a product, whose patches may start anywhere in a word of the mask.

template <class T>
void mask_patch(Target /*target*/, const MaskRows& mask, Rows<T> matrix, Range rows, Range cols) {
  constexpr std::size_t word_bits = mask_word_bits;
  const Vec<T> scale = splat_as<T>(mask.scale);
  const auto last_word = static_cast<std::size_t>(cols.end - 1) / word_bits;
  for (Index r = rows.begin; r < rows.end; ++r) {
    const std::uint32_t* const words = mask.words + r * mask.stride;
    T* const row = matrix[r] + cols.begin;
    for_each_vector<T>(cols.size(), [=](Index i, auto count) {
      const auto c = static_cast<std::size_t>(cols.begin + i);
      const std::uint64_t next_word = words[std::min(c / word_bits + 1, last_word)];
      const auto bits = static_cast<unsigned>((next_word << word_bits | words[c / word_bits]) >> c % word_bits);
      store(row + i, keep(load(row + i, count) * scale, bits), count);
    });
  }
}
