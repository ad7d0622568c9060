// The products of few columns, and of little depth.

/// Finishes some rows of few columns. `sums` has a row for each column, which starts at the first of those rows.
template <class T>
TRAINKERN_DETAIL_NOINLINE void store_columns(Target /*target*/, const Product<T>& job, Range rows, Rows<const T> sums) {
  const Index stride = job.out.row_stride(), count = rows.size();
  const bool accumulate = job.accumulate;
  for (Index c = 0; c < job.out.cols(); ++c) {
    T* const out = row_data(job.out, rows.begin) + c;
    const T* const sum = sums[c];
    const T bias = job.bias != nullptr ? job.bias[c] : -T{0};  // which adds nothing to any value
    Index r = 0;
    for (; stride == 1 && r + lanes<T> <= count; r += lanes<T>)
      store(out + r, (accumulate ? load(sum + r) + load(out + r) : load(sum + r)) + splat(bias));
    for (; r < count; ++r) out[r * stride] = (accumulate ? sum[r] + out[r * stride] : sum[r]) + bias;
  }
  if (job.epilogue != nullptr) job.epilogue->run(Target::isa, nullptr, rows, {0, job.out.cols()});
}

/// Some rows of a product of few columns, whose a is not transposed.
template <class T>
void dot_rows_with_columns(Target /*target*/, const Product<T>& job, Range share) {
  constexpr Index height = 256, room = (Index{32} << 10) / size_of<T>;
  alignas(cache_line) T sums_memory[most_few_cols * height];
  alignas(cache_line) T columns_memory[room];
  const Index depth = job.depth(), cols = job.out.cols();
  // So that a lane sums no more terms than a tile does.
  const Index block = std::min(max_block_depth, room / cols / lanes<T>) * lanes<T>;
  const Rows<T> sums{.data = sums_memory, .stride = height};
  const Rows<T> staged{.data = columns_memory, .stride = round_up(std::min(block, depth), lanes<T>)};
  const bool in_place = job.transpose_b || job.b.row_stride() == 1;

  for (Index top = share.begin; top < share.end; top += height) {
    const Range rows{top, std::min(share.end, top + height)};
    for (Index k = 0; k < depth; k += block) {
      const Range terms{k, std::min(depth, k + block)};
      const bool is_staged = top > share.begin && depth <= block;
      if (!in_place && !is_staged) copy_from_b(job, terms, {0, cols}, staged.data, 1, staged.stride);
      const Rows<const T> columns = in_place ? rows_in(job.b).from(0, k) : Rows<const T>(staged);
      for (Index r = 0; r < rows.size(); r += lanes<T>) {
        for (Index c = 0; c < cols; c += few_rows_height) {
          dot_block_of<T, few_rows_height>(cols - c, {.a = columns.from(c),
                                                      .b = rows_in(job.a).from(top + r, k),
                                                      .out = sums.from(c, r),
                                                      .depth = terms.size(),
                                                      .cols = std::min(lanes<T>, rows.size() - r),
                                                      .accumulate = k > 0});
        }
      }
    }
    store_columns<T>(Target{}, job, rows, sums);
  }
}

/// Some rows and columns of a shallow product, in tiles of height x vectors. `b` is the copy of those columns.
///
/// Past the last row, and past the last column, earlier ones are computed again from what out held before.
template <int height, int vectors, class T>
TRAINKERN_DETAIL_NOINLINE void multiply_shallow_tiles(const Product<T>& job, const T* b, Range rows, Range cols) {
  constexpr int size = height * vectors;
  constexpr Index stride = spread_stride<T>(most_shallow_cols), width = vectors * lanes<T>;
  const Index depth = job.depth(), last = cols.size() - width;
  const auto a = LeftElements<T>::of(job);
  const Rows<T> all_out = rows_in(job.out).from(0, cols.begin);
  const T* const bias = job.bias == nullptr ? nullptr : job.bias + cols.begin;
  const bool accumulate = job.accumulate;

  for (Index top = rows.begin; top < rows.end; top += height) {
    const T* left[size];
    T* out[size];
    Vec<T> old_end[size]{};
    TRAINKERN_DETAIL_UNROLL
    for (int i = 0; i < size; ++i) {
      const Index r = std::min(top + i / vectors, rows.end - 1);
      left[i] = a.from(r, 0).data;
      out[i] = all_out[r] + i % vectors * lanes<T>;
      if (accumulate) old_end[i] = load(out[i] + last);
    }
    for (Index next = 0; next < cols.size(); next += width) {
      const Index c = std::min(next, last);
      Vec<T> sums[size]{};
      for (Index k = 0; k < depth; ++k) {
        TRAINKERN_DETAIL_UNROLL
        for (int i = 0; i < size; ++i) {
          const Vec<T> right = load(b + k * stride + c + i % vectors * lanes<T>);
          sums[i] = mul_add(splat(left[i][k * a.depth_stride]), right, sums[i]);
        }
      }
      if (accumulate) {
        TRAINKERN_DETAIL_UNROLL
        for (int i = 0; i < size; ++i) sums[i] = sums[i] + (c == last ? old_end[i] : load(out[i] + c));
      }
      if (bias != nullptr) {
        TRAINKERN_DETAIL_UNROLL
        for (int i = 0; i < size; ++i) sums[i] = sums[i] + load(bias + c + i % vectors * lanes<T>);
      }
      TRAINKERN_DETAIL_UNROLL
      for (int i = 0; i < size; ++i) store(out[i] + c, sums[i]);
    }
  }
}

/// A part of a shallow product, which is at least a vector wide. The sums have the bits of the packed product.
template <class T>
void add_outer_products(Target /*target*/, const Product<T>& job, Range rows, Range cols) {
  constexpr Index stride = spread_stride<T>(most_shallow_cols), rows_to_finish = 64;
  alignas(cache_line) T b[most_shallow_depth * stride];
  copy_from_b(job, {0, job.depth()}, cols, b, stride, 1);
  // Where the stores are most of the work, they are faster along one row.
  const bool row_by_row = job.depth() <= 4 && cols.size() >= 12 * lanes<T>;
  for (Index top = rows.begin; top < rows.end; top += rows_to_finish) {
    const Range some_rows{top, std::min(rows.end, top + rows_to_finish)};
    if (row_by_row) {
      multiply_shallow_tiles<1, 4>(job, b, some_rows, cols);
    } else {
      multiply_shallow_tiles<4, 1>(job, b, some_rows, cols);
    }
    if (job.epilogue != nullptr) job.epilogue->run(Target::isa, nullptr, some_rows, cols);
  }
}
