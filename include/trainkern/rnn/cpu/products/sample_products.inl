/// Copies part of a weight matrix out of its packing. `cols` counts the padded columns of all gates, as a record does.
template <class T>
void unpack_rows(Target /*target*/, const GatePanels<T>& weights, Range rows, Range cols, Rows<T> to) {
  constexpr Index rows_ahead = 4;
  const Index block = weights.layout.padded_cols();
  for (auto g = static_cast<int>(cols.begin / block); g * block < cols.end; ++g) {
    const Range own{std::max(cols.begin, g * block), std::min(cols.end, (g + 1) * block)};
    for (Index k = rows.begin; k < rows.end; ++k) {
      const PanelRow<const T> from = weights.layout.row(weights.gate(g), k);
      for (Index c = own.begin; c < own.end; c += lanes<T>) {
        const T* const piece = element_of(from, c - g * block);
        prefetch<CacheLevel::second>(piece, rows_ahead * tile_cols<T> * size_of<T>);
        store(to[k - rows.begin] + c - cols.begin, load(piece));
      }
    }
  }
}

/// A few rows of a stay in the first-level cache while those of b stream past them.
template <class T>
void multiply_dots(Target /*target*/, const ListedDots<T>& job) {
  constexpr Index height = tallest_dot_block, tiles_per_block = lanes<T> / dot_tile_cols<T>;
  const Index rows = std::ssize(job.a_rows), cols = std::ssize(job.b_rows);
  for (Index r = 0, strips_left = ceil_div(rows, height); r < rows; --strips_left) {
    const Index count = ceil_div(rows - r, strips_left);
    const auto coming = strips_left > 1 ? job.a_rows.subspan(static_cast<std::size_t>(r + count)) : job.next_a_rows;
    const T* next_rows[height];
    const std::size_t next_count = std::min<std::size_t>(height, coming.size());
    for (std::size_t i = 0; i < next_count; ++i) next_rows[i] = job.a[coming[i]];

    std::span<const T* const> next(next_rows, next_count);
    for (Index c = 0; c < cols; c += lanes<T>) {
      dot_block_of<T, height, Depth::whole_vectors>(count, {.a = job.a,
                                                            .b = job.b,
                                                            .out = job.out.from(r, c),
                                                            .depth = job.depth,
                                                            .cols = std::min(lanes<T>, cols - c),
                                                            .accumulate = job.accumulate,
                                                            .a_rows = job.a_rows.data() + r,
                                                            .b_rows = job.b_rows.data() + c,
                                                            .first_b_row = job.first_b_row,
                                                            .next_a = next});
      next = next.subspan(std::min<std::size_t>(next.size(), tiles_per_block));
    }
    r += count;
  }
}
