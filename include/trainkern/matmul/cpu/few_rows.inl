// The two products of few rows: sums of scaled rows of b, or dot products where b is transposed.

/// The rows of a that share each vector that is loaded from b.
inline constexpr int few_rows_height = 2;

/// The left operand, transposed or not.
template <class T>
struct LeftElements {
  const T* data;
  Index row_stride, depth_stride;

  static LeftElements of(const Product<T>& job) {
    return {.data = job.a.data(),
            .row_stride = job.transpose_a ? 1 : job.a.row_stride(),
            .depth_stride = job.transpose_a ? job.a.row_stride() : 1};
  }

  [[nodiscard]] LeftElements from(Index r, Index k) const {
    return {.data = data + r * row_stride + k * depth_stride, .row_stride = row_stride, .depth_stride = depth_stride};
  }
};

/// Adds `terms` scaled rows of b, in order, to `height` rows of sums. Those have room for whole vectors.
template <int height, int terms, class T>
TRAINKERN_DETAIL_NOINLINE void add_scaled_rows(const LeftElements<T>& a, const Rows<const T> b, const Rows<T> sums,
                                               Index cols) {
  Vec<T> factors[height][terms];
  TRAINKERN_DETAIL_UNROLL
  for (int i = 0; i < height * terms; ++i) factors[i / terms][i % terms] = splat(*a.from(i / terms, i % terms).data);

  for_each_vector<T>(cols, [&](Index c, auto count) {
    Vec<T> sum[height];
    TRAINKERN_DETAIL_UNROLL
    for (int r = 0; r < height; ++r) sum[r] = load(sums[r] + c);
    TRAINKERN_DETAIL_UNROLL
    for (int k = 0; k < terms; ++k) {
      const Vec<T> right = load(b[k] + c, count);
      TRAINKERN_DETAIL_UNROLL
      for (int r = 0; r < height; ++r) sum[r] = mul_add(factors[r][k], right, sum[r]);
    }
    TRAINKERN_DETAIL_UNROLL
    for (int r = 0; r < height; ++r) store(sums[r] + c, sum[r]);
  });
}

template <int terms, class T>
TRAINKERN_DETAIL_INLINE void add_to_all_rows(LeftElements<T> a, Rows<const T> b, Rows<T> sums, Index rows, Index cols) {
  Index r = 0;
  for (; r + few_rows_height <= rows; r += few_rows_height)
    add_scaled_rows<few_rows_height, terms>(a.from(r, 0), b, sums.from(r), cols);
  for (; r < rows; ++r) add_scaled_rows<1, terms>(a.from(r, 0), b, sums.from(r), cols);
}

/// Some columns of a product whose b is not transposed. The sums have the order, and the bits, of the packed product.
template <class T>
void scale_and_add_rows(Target /*target*/, const Product<T>& job, Range share) {
  // So many rows of b stream in side by side. The sums stay in the first-level cache.
  constexpr int terms = 8;
  constexpr Index room = (Index{16} << 10) / size_of<T>, line = cache_line / size_of<T>;
  alignas(cache_line) T memory[room];
  const Index rows = job.out.rows(), depth = job.depth(), block = block_depth(depth);
  const Index lines_per_row = (room / rows / line - 1) | 1;  // odd, so that the rows use all cache sets
  const Rows<T> sums{.data = memory, .stride = lines_per_row * line};
  const auto a = LeftElements<T>::of(job);

  for (Index first = share.begin; first < share.end; first += sums.stride) {
    const Index cols = std::min(sums.stride, share.end - first);
    const Rows<const T> b = rows_in(job.b).from(0, first);
    for (Index top = 0; top < depth; top += block) {
      for (Index r = 0; r < rows; ++r) std::fill_n(sums[r], round_up(cols, lanes<T>), T{0});
      const Index bottom = std::min(depth, top + block);
      Index k = top;
      for (; k + terms <= bottom; k += terms) add_to_all_rows<terms>(a.from(0, k), b.from(k), sums, rows, cols);
      for (; k < bottom; ++k) add_to_all_rows<1>(a.from(0, k), b.from(k), sums, rows, cols);

      const bool accumulate = job.accumulate || top > 0;
      for (Index r = 0; r < rows; ++r) {
        T* const out = row_data(job.out, r) + first;
        const T* const sum = sums[r];
        for_each_vector<T>(cols, [=](Index c, auto count) {
          store(out + c, accumulate ? load(sum + c) + load(out + c, count) : load(sum + c), count);
        });
      }
    }
    if (job.needs_finish()) finish_product(Target{}, job, {0, rows}, {first, first + cols});
  }
}

/// Some columns of a product whose b is transposed, and whose a has contiguous rows.
template <class T>
void dot_few_rows(Target /*target*/, const Product<T>& job, Range share) {
  constexpr Index most_depth = max_block_depth * lanes<T>;  // so that a lane sums no more terms than a tile does
  constexpr Index most_unfinished = 512;                    // columns, which finish_product then finds in the cache
  const Index rows = job.out.rows(), depth = job.depth();
  const Rows<const T> a = rows_in(job.a);
  for (Index first = share.begin; first < share.end; first += most_unfinished) {
    const Range cols{first, std::min(share.end, first + most_unfinished)};
    for (Index c = cols.begin; c < cols.end; c += lanes<T>) {
      for (Index k = 0; k < depth; k += most_depth) {
        for (Index r = 0; r < rows; r += few_rows_height) {
          dot_block_of<T, few_rows_height>(rows - r, {.a = a.from(r, k),
                                                      .b = rows_in(job.b).from(c, k),
                                                      .out = rows_in(job.out).from(r, c),
                                                      .depth = std::min(most_depth, depth - k),
                                                      .cols = std::min(lanes<T>, cols.end - c),
                                                      .accumulate = job.accumulate || k > 0});
        }
      }
    }
    if (job.needs_finish()) finish_product(Target{}, job, {0, rows}, cols);
  }
}
