// The register tiles of a product whose right operand is transposed, and is not packed.

template <class T>
inline constexpr Index dot_tile_cols = std::min<Index>(4, lanes<T>);

/// A depth that ends in a part of a vector doubles the code, so callers that have whole vectors say so.
enum class Depth { any, whole_vectors };

/// The dot products of some rows of a with up to a vector's length of rows of b.
template <class T>
struct DotBlock {
  Rows<const T> a, b;
  Rows<T> out;
  Index depth, cols;
  bool accumulate;
  const Index* a_rows = nullptr;  // if set, the rows of a to take
  const Index* b_rows = nullptr;  // if set, the rows of b to take, which count from first_b_row
  Index first_b_row = 0;
  std::span<const T* const> next_a = {};  // rows to prefetch: one beside each tile

  [[nodiscard]] const T* a_row(Index r) const { return a[a_rows != nullptr ? a_rows[r] : r]; }
  [[nodiscard]] const T* b_row(Index c) const { return b[b_rows != nullptr ? b_rows[c] - first_b_row : c]; }
};

/// `merged` has, for each row, a vector of partial sums for each tile.
template <class T>
TRAINKERN_DETAIL_NOINLINE void store_dots(const DotBlock<T>& block, Index rows, const Vec<T>* merged) {
  constexpr Index width = dot_tile_cols<T>, groups = lanes<T> / width;
  const auto store_rows = [=, out = block.out, accumulate = block.accumulate](auto count) {
    for (Index r = 0; r < rows; ++r) {
      const Vec<T> dots = merge_sums<groups, width>(merged + r * groups);
      store(out[r], accumulate ? dots + load(out[r], count) : dots, count);
    }
  };
  if (block.cols == lanes<T>) return store_rows(Whole{});
  store_rows(block.cols);
}

/// Adding up the lanes of many dot products at once takes a few shuffles each, and leaves them side by side.
template <int height, Depth kind, class T>
TRAINKERN_DETAIL_NOINLINE void dot_block(const DotBlock<T>& block) {
  constexpr Index width = dot_tile_cols<T>, groups = lanes<T> / width;
  const T* a[height];
  TRAINKERN_DETAIL_UNROLL
  for (int r = 0; r < height; ++r) a[r] = block.a_row(r);
  Vec<T> merged[height * groups];
  TRAINKERN_DETAIL_NO_UNROLL
  for (Index group = 0; group < groups; ++group) {
    if (group * width >= block.cols) {
      for (int r = 0; r < height; ++r) merged[r * groups + group] = splat(T{0});
      continue;
    }
    const T* b[width];  // past the last row, that one is read again
    TRAINKERN_DETAIL_UNROLL
    for (Index j = 0; j < width; ++j) b[j] = block.b_row(std::min(group * width + j, block.cols - 1));
    const T* const next = group < std::ssize(block.next_a) ? block.next_a.data()[group] : a[0];
    Vec<T> sums[height][width];
    TRAINKERN_DETAIL_UNROLL
    for (Index i = 0; i < height * width; ++i) sums[i / width][i % width] = splat(T{0});

    const auto add_terms = [&](Index k, auto count) {
      prefetch<CacheLevel::second>(next + k);
      Vec<T> left[height];
      TRAINKERN_DETAIL_UNROLL
      for (int r = 0; r < height; ++r) left[r] = load(a[r] + k, count);
      TRAINKERN_DETAIL_UNROLL
      for (Index j = 0; j < width; ++j) {
        const Vec<T> right = load(b[j] + k, count);
        TRAINKERN_DETAIL_UNROLL
        for (int r = 0; r < height; ++r) sums[r][j] = mul_add(left[r], right, sums[r][j]);
      }
    };
    if constexpr (kind == Depth::whole_vectors) {
      for (Index k = 0; k < block.depth; k += lanes<T>) add_terms(k, Whole{});
    } else {
      for_each_vector<T>(block.depth, add_terms);
    }
    TRAINKERN_DETAIL_UNROLL
    for (int r = 0; r < height; ++r) merged[r * groups + group] = merge_sums<width, 1>(sums[r]);
  }
  store_dots(block, height, merged);
}

/// The most rows of a whose sums fit the registers.
inline constexpr int tallest_dot_block = Target::tile_rows * Target::tile_vectors / 4;

template <class T, int height, Depth kind = Depth::any>
TRAINKERN_DETAIL_INLINE void dot_block_of(Index rows, const DotBlock<T>& block) {
  if constexpr (height > 1) {
    if (rows < height) return dot_block_of<T, height - 1, kind>(rows, block);
  }
  dot_block<height, kind>(block);
}
