// A BlockProduct in tiles: 0 to 3 hold a square of sums, 4 and 5 the left operand, and 6 and 7 the right one.
//
// A step multiplies 16 words. A strip of a stays in the first-level cache while b streams past it. All tiles keep their
// full shape, since configuring them is slow, so whatever does not fill one goes through a copy. Terms past the end are
// zeros in both operands. Rows and columns past the end may hold anything, as their sums are dropped.

inline constexpr Index tile_size = tile_side * tile_side;

/// The tiles of 16 rows of a, along the depth.
template <class T>
struct LeftTiles {
  const T* first;
  Index stride, step;  // to a tile's next row, and to the next tile
  const T* last;       // the copy of the words that do not fill a step
};

/// Those of 16 columns of b, which lie in a panel.
template <class T>
struct RightTiles {
  const T *first, *last;
};

/// Copies up to 16 rows of up to 16 words into a tile.
template <class T>
TRAINKERN_DETAIL_NOINLINE void copy_to_tile(Rows<const T> from, Index rows, Index words, T* tile) {
  for (Index r = 0; r < rows; ++r) {
    TRAINKERN_DETAIL_UNROLL
    for (Index k = 0; k < tile_side; k += lanes<T>) store(tile + r * tile_side + k, load_up_to(from[r], k, words - k));
  }
}

template <class T>
TRAINKERN_DETAIL_INLINE void clear_tile_from(Index row, T* tile) {
  for (Index i = row * tile_side; i < tile_size; i += lanes<T>) store(tile + i, splat(T{0}));
}

/// As copy_to_tile, for a part of a in any layout.
template <class T>
TRAINKERN_DETAIL_NOINLINE void copy_left_tile(const BlockProduct<T>& job, Range rows, Range words, T* tile) {
  if (job.a_layout == LeftLayout::plain)
    return copy_to_tile(job.a.from(rows.begin, words.begin), rows.size(), words.size(), tile);
  if (words.size() < tile_side) clear_tile_from(0, tile);
  const Rows<T> to{.data = tile, .stride = tile_side};
  if (job.a_layout == LeftLayout::transposed)
    return transpose(Target{}, job.a.from(words.begin, rows.begin), words.size(), rows.size(), to);

  constexpr Index width = Target::tile_rows, stride = 2 * tile_side;
  static_assert(tile_side + 2 * width <= stride);
  alignas(cache_line) T memory[tile_side * stride];
  const Rows<T> joined{.data = memory, .stride = stride};  // the panels side by side
  for (Index panel = rows.begin / width, place = 0; panel * width < rows.end; ++panel, place += width) {
    const T* const from = job.a[panel] + words.begin * width;
    for (Index k = 0; k < words.size(); ++k) std::memcpy(joined[k] + place, from + k * width, sizeof(T) * width);
  }
  transpose<T>(Target{}, joined.from(0, rows.begin % width), words.size(), tile_side, to);
}

/// Whole rows that are plain are read where they lie. `room` has a tile for each step.
template <class T>
TRAINKERN_DETAIL_NOINLINE LeftTiles<T> left_tiles(const BlockProduct<T>& job, Range rows, Range words, T* room) {
  const Index steps = words.size() / tile_side;
  const bool in_place = job.a_layout == LeftLayout::plain && rows.size() == tile_side;
  for (Index step = in_place ? steps : 0; step * tile_side < words.size(); ++step) {
    const Index k = words.begin + step * tile_side;
    copy_left_tile(job, rows, {k, std::min(words.end, k + tile_side)}, room + step * tile_size);
  }
  const T* const last = room + steps * tile_size;
  if (!in_place) return {.first = room, .stride = tile_side, .step = tile_size, .last = last};
  return {.first = job.a[rows.begin] + words.begin, .stride = job.a.stride, .step = tile_side, .last = last};
}

/// Up to 16 x 16 elements of the output, on their way into a tile and back.
template <class T>
class TileOfSums {
 public:
  TileOfSums(const BlockProduct<T>& job, Index row, Index col, T* room)
      : job_(job),
        row_(row),
        col_(col),
        rows_(std::min(tile_side, job.rows - row)),
        cols_(std::min(tile_side, job.b.count - col)),
        room_(room) {}

  template <class Tiles, int tile>
  TRAINKERN_DETAIL_INLINE void start(bool accumulate) const {
    if (!accumulate) return Tiles::template zero<tile>();
    if (in_place()) return Tiles::template load<tile>(out_row(0), job_.out.stride * size_of<T>);
    copy_in();
    Tiles::template load<tile>(room_, tile_side * size_of<T>);
  }

  template <class Tiles, int tile>
  TRAINKERN_DETAIL_INLINE void finish() const {
    if (in_place()) return Tiles::template store<tile>(out_row(0), job_.out.stride * size_of<T>);
    Tiles::template store<tile>(room_, tile_side * size_of<T>);
    copy_out();
  }

 private:
  [[nodiscard]] bool in_place() const { return rows_ == tile_side && cols_ == tile_side && job_.out_rows == nullptr; }

  [[nodiscard]] T* out_row(Index r) const {
    return job_.out[job_.out_rows != nullptr ? job_.out_rows[row_ + r] : row_ + r] + col_;
  }

  TRAINKERN_DETAIL_NOINLINE void copy_in() const {
    for (Index r = 0; r < rows_; ++r) {
      for (Index c = 0; c < cols_; c += lanes<T>)
        store(room_ + r * tile_side + c, load_up_to(out_row(r), c, cols_ - c));
    }
  }

  TRAINKERN_DETAIL_NOINLINE void copy_out() const {
    for (Index r = 0; r < rows_; ++r) {
      for_each_vector<T>(cols_, [from = room_ + r * tile_side, to = out_row(r)](Index c, auto count) {
        store(to + c, load(from + c), count);
      });
    }
  }

  const BlockProduct<T>& job_;
  Index row_, col_, rows_, cols_;
  T* room_;
};

/// Fetches the next block of b, and the next square of the output, a little beside each step.
struct TilePrefetch {
  const void* next_b;
  Index b_offset, b_bytes;  // how far it has come, and how much a step fetches
  const void* out;
  Index out_offset, out_stride, out_rows;  // likewise

  TRAINKERN_DETAIL_INLINE void step() {
    for (Index byte = 0; byte < b_bytes; byte += cache_line) prefetch<CacheLevel::second>(next_b, b_offset + byte);
    b_offset += b_bytes;
    for (Index r = 0; r < out_rows; ++r, out_offset += out_stride) {
      prefetch<CacheLevel::second>(out, out_offset);
      prefetch<CacheLevel::second>(out, out_offset + cache_line);
    }
  }
};

/// The operands of a square of sums. At the edges it lacks its lower or its right tiles.
template <class T>
struct TileSquare {
  LeftTiles<T> upper, lower;
  RightTiles<T> left, right;
  bool has_lower, has_right;
};

/// Each load comes just before its first use, which lets it overlap the products before it. Strides are in bytes.
template <class Tiles, bool has_lower, bool has_right, class T>
TRAINKERN_DETAIL_INLINE void add_step(const T* upper, Index upper_stride, const T* lower, Index lower_stride,
                                      const T* left, const T* right, Index b_stride) {
  Tiles::template load<4>(upper, upper_stride);
  Tiles::template stream<6>(left, b_stride);
  Tiles::template multiply<0, 4, 6>();
  if constexpr (has_right) {
    Tiles::template stream<7>(right, b_stride);
    Tiles::template multiply<1, 4, 7>();
  }
  if constexpr (has_lower) {
    Tiles::template load<5>(lower, lower_stride);
    Tiles::template multiply<2, 5, 6>();
    if constexpr (has_right) Tiles::template multiply<3, 5, 7>();
  }
}

template <class Tiles, bool has_lower, bool has_right, class T>
TRAINKERN_DETAIL_NOINLINE void add_words(const TileSquare<T>& square, Index words, TilePrefetch& ahead) {
  const LeftTiles<T> upper = square.upper, lower = square.lower;
  const T *const left = square.left.first, *const right = square.right.first;
  constexpr Index b_step = tile_side * tile_cols<T>, copy_stride = tile_side * size_of<T>;
  for (Index i = 0; i < words / tile_side; ++i) {
    add_step<Tiles, has_lower, has_right>(upper.first + i * upper.step, upper.stride * size_of<T>,
                                          lower.first + i * lower.step, lower.stride * size_of<T>, left + i * b_step,
                                          right + i * b_step, tile_cols<T> * size_of<T>);
    ahead.step();
  }
  if (words % tile_side == 0) return;
  add_step<Tiles, has_lower, has_right>(upper.last, copy_stride, lower.last, copy_stride, square.left.last,
                                        square.right.last, copy_stride);
  ahead.step();
}

/// Computes up to 32 x 32 elements of the output, from (row, col) on, over a range of words.
template <class Tiles, class T>
TRAINKERN_DETAIL_NOINLINE void multiply_square(const BlockProduct<T>& job, const TileSquare<T>& square, Index row,
                                               Index col, Range words, TilePrefetch& ahead) {
  alignas(cache_line) T room[4][tile_size];
  const TileOfSums<T> sums[]{{job, row, col, room[0]},
                             {job, row, col + tile_side, room[1]},
                             {job, row + tile_side, col, room[2]},
                             {job, row + tile_side, col + tile_side, room[3]}};
  const bool accumulate = job.accumulate || words.begin > 0;
  const bool has_right = square.has_right, has_lower = square.has_lower;
  sums[0].template start<Tiles, 0>(accumulate);
  if (has_right) sums[1].template start<Tiles, 1>(accumulate);
  if (has_lower) sums[2].template start<Tiles, 2>(accumulate);
  if (has_right && has_lower) sums[3].template start<Tiles, 3>(accumulate);

  if (has_lower) {
    (has_right ? add_words<Tiles, true, true, T> : add_words<Tiles, true, false, T>)(square, words.size(), ahead);
  } else {
    (has_right ? add_words<Tiles, false, true, T> : add_words<Tiles, false, false, T>)(square, words.size(), ahead);
  }

  sums[0].template finish<Tiles, 0>();
  if (has_right) sums[1].template finish<Tiles, 1>();
  if (has_lower) sums[2].template finish<Tiles, 2>();
  if (has_right && has_lower) sums[3].template finish<Tiles, 3>();
}

/// So many columns share the copies of a's strips, and b's last words are copied for so many.
inline constexpr Index most_tile_cols = 512;

/// All rows, for some columns and up to max_block_depth words.
template <class Tiles, class T>
TRAINKERN_DETAIL_NOINLINE void multiply_part_in_tiles(const BlockProduct<T>& job, Range words, Range cols,
                                                      TilePrefetch& ahead) {
  static_assert(tile_cols<T> % tile_side == 0 && max_block_depth % tile_side == 0);
  alignas(cache_line) T left_room[2][max_block_depth * tile_side];
  alignas(cache_line) T last_words[most_tile_cols * tile_side];
  const auto right_tiles = [&, top = job.b.row(words.begin)](Index c) {
    return RightTiles<T>{.first = element_of(top, c), .last = last_words + (c - cols.begin) * tile_side};
  };
  const Index rest = words.size() % tile_side;
  for (Index c = cols.begin; c < cols.end && rest > 0; c += tile_side) {
    T* const tile = last_words + (c - cols.begin) * tile_side;
    copy_to_tile<T>({.data = element_of(job.b.row(words.end - rest), c), .stride = tile_cols<T>}, rest, tile_side,
                    tile);
    clear_tile_from(rest, tile);
  }

  const Index steps = std::max<Index>(1, ceil_div(words.size(), tile_side));
  for (Index row = 0; row < job.rows; row += 2 * tile_side) {
    const Index middle = std::min(job.rows, row + tile_side), end = std::min(job.rows, middle + tile_side);
    TileSquare<T> square{};
    square.has_lower = middle < end;
    square.upper = left_tiles(job, {row, middle}, words, left_room[0]);
    square.lower = square.has_lower ? left_tiles(job, {middle, end}, words, left_room[1]) : square.upper;
    const Index rows_beside_a_step = job.out_rows == nullptr ? ceil_div(end - row, steps) : 0;

    for (Index col = cols.begin; col < cols.end; col += 2 * tile_side) {
      square.has_right = col + tile_side < cols.end;
      square.left = right_tiles(col);
      square.right = square.has_right ? right_tiles(col + tile_side) : square.left;
      const bool ends_strip = col + 2 * tile_side >= cols.end;
      const Index next_square =
          ends_strip ? end * job.out.stride + cols.begin : row * job.out.stride + col + 2 * tile_side;
      ahead.out_offset = next_square * size_of<T>;
      ahead.out_rows = ends_strip && end == job.rows ? 0 : rows_beside_a_step;
      multiply_square<Tiles>(job, square, row, col, words, ahead);
    }
  }
}

/// The tiles are set up. An element's terms are added in the same steps, whatever tile it falls in.
template <class Tiles, class T>
void multiply_in_tiles(Target /*target*/, const BlockProduct<T>& job) {
  if (job.rows == 0) return;
  constexpr Index step_bytes = 2 * tile_size * size_of<T>;  // of b
  const Index share_of_strip = round_up(ceil_div(step_bytes, ceil_div(job.rows, 2 * tile_side)), cache_line);
  TilePrefetch ahead{.next_b = job.next_b,
                     .b_offset = 0,
                     .b_bytes = job.next_b != nullptr ? share_of_strip : 0,
                     .out = job.out.data,
                     .out_offset = 0,
                     .out_stride = job.out.stride * size_of<T>,
                     .out_rows = 0};
  for (Index k = 0; k == 0 || k < job.b.depth; k += max_block_depth) {
    const Range words{k, std::min(job.b.depth, k + max_block_depth)};
    for (Index c = 0; c < job.b.count; c += most_tile_cols)
      multiply_part_in_tiles<Tiles>(job, words, {c, std::min(job.b.count, c + most_tile_cols)}, ahead);
  }
}
