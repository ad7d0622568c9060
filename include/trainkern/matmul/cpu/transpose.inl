// Transposition, in squares that are a vector long on each side.

template <class T>
TRAINKERN_DETAIL_NOINLINE void transpose_square(Rows<const T> from, Rows<T> to) {
  Vec<T> vectors[lanes<T>];
  TRAINKERN_DETAIL_UNROLL
  for (Index r = 0; r < lanes<T>; ++r) vectors[r] = load(from[r]);
  transpose_vectors(vectors);
  TRAINKERN_DETAIL_UNROLL
  for (Index c = 0; c < lanes<T>; ++c) store(to[c], vectors[c]);
}

/// The same for a part of a square, through a copy.
template <class T>
TRAINKERN_DETAIL_NOINLINE void transpose_part(Rows<const T> from, Index rows, Index cols, Rows<T> to) {
  T memory[lanes<T> * lanes<T>]{};
  const Rows<T> staged{.data = memory, .stride = lanes<T>};
  for (Index r = 0; r < rows; ++r)
    for_each_vector<T>(cols, [=](Index /*c*/, auto count) { store(staged[r], load(from[r], count)); });
  transpose_square<T>(staged, staged);
  for (Index c = 0; c < cols; ++c)
    for_each_vector<T>(rows, [=](Index /*r*/, auto count) { store(to[c], load(staged[c]), count); });
}

/// to[c][r] = from[r][c], where `from` is rows x cols.
template <class T>
TRAINKERN_DETAIL_NOINLINE void transpose(Target /*target*/, Rows<const T> from, Index rows, Index cols, Rows<T> to) {
  for (Index r = 0; r < rows; r += lanes<T>) {
    for (Index c = 0; c < cols; c += lanes<T>) {
      if (r + lanes<T> <= rows && c + lanes<T> <= cols) {
        transpose_square(from.from(r, c), to.from(c, r));
      } else {
        transpose_part(from.from(r, c), std::min(lanes<T>, rows - r), std::min(lanes<T>, cols - c), to.from(c, r));
      }
    }
  }
}
