// The register tiles of the matrix product.

/// One tile's rows of a BlockProduct.
template <class T>
struct Strip {
  const T* a;
  Index a_row_stride, a_depth_stride;
  Index panel_stride, depth;
  const Index* terms;
  Index first_term;
  bool accumulate;
  const T* next_b;                  // the block to prefetch
  Index prefetched, prefetch_step;  // in bytes; a step for each term
  Index terms_ahead;                // of the next strip of a, to prefetch beside each tile
};

/// Where each of a tile's rows starts in the output.
template <class T>
using TileRows = std::array<T*, Target::tile_rows>;

/// A kind of product whose elements are not plain numbers overloads this.
template <class Kind, class V>
TRAINKERN_DETAIL_INLINE V add_product(Target /*target*/, Kind /*kind*/, V left, V right, V sum) {
  return mul_add(left, right, sum);
}

/// Adds one term to each sum of a tile. A tile that is wider than a panel goes on into the next ones.
template <class Kind, int rows, int vectors, class Sums, class T>
TRAINKERN_DETAIL_INLINE void add_term(Sums& sums, Strip<T>& at, const T* b) {
  constexpr int per_panel = Target::tile_vectors;
  prefetch<CacheLevel::second>(at.next_b, at.prefetched);
  at.prefetched += at.prefetch_step;
  Vec<T> right[vectors];
  TRAINKERN_DETAIL_UNROLL
  for (int v = 0; v < vectors; ++v) right[v] = load(b + v / per_panel * at.panel_stride + v % per_panel * lanes<T>);
  TRAINKERN_DETAIL_UNROLL
  for (int r = 0; r < rows; ++r) {
    const Vec<T> left = splat(at.a[r * at.a_row_stride]);
    TRAINKERN_DETAIL_UNROLL
    for (int v = 0; v < vectors; ++v) sums[r][v] = add_product(Target{}, Kind{}, left, right[v], sums[r][v]);
  }
  at.a += at.a_depth_stride;
}

/// The row of b that term k goes with.
template <class Kind, class T>
TRAINKERN_DETAIL_INLINE const T* row_of_term(const Strip<T>& at, const T* b, Index k) {
  return b + (std::is_same_v<Kind, ListedTerms> ? at.terms[k] - at.first_term : k) * tile_cols<T>;
}

/// Computes `rows` x `vectors` of the output, from column c on. b points into a panel.
template <class Kind, int rows, int vectors, class T>
void multiply_tile(Strip<T>& strip, const T* b, const TileRows<T>& out, Index c) {
  Vec<T> sums[rows][vectors];
  TRAINKERN_DETAIL_UNROLL
  for (int i = 0; i < rows * vectors; ++i) sums[i / vectors][i % vectors] = splat(T{0});

  using Terms = std::conditional_t<std::is_same_v<Kind, ListedTerms>, AllTerms, Kind>;  // so that both share add_term
  Strip<T> at = strip;
  // In a full tile of few vectors, the loop's own instructions would crowd the multiply-adds.
  if constexpr (rows >= 5 && vectors == 2 && Target::tile_vectors == 2) {
    TRAINKERN_DETAIL_UNROLL_BY_4
    for (Index k = 0; k != at.depth; ++k) add_term<Terms, rows, vectors>(sums, at, row_of_term<Kind>(at, b, k));
  } else {
    for (Index k = 0; k != at.depth; ++k) add_term<Terms, rows, vectors>(sums, at, row_of_term<Kind>(at, b, k));
  }
  strip.prefetched = at.prefetched;

  TRAINKERN_DETAIL_UNROLL
  for (std::size_t r = 0; r < rows; ++r) {
    T* const to = out[r] + c;
    if (at.accumulate) {
      TRAINKERN_DETAIL_UNROLL
      for (int v = 0; v < vectors; ++v) sums[r][v] = sums[r][v] + load(to + v * lanes<T>);
    }
    TRAINKERN_DETAIL_UNROLL
    for (int v = 0; v < vectors; ++v) store(to + v * lanes<T>, sums[r][v]);
  }
}

template <class T>
struct Tile {
  Index cols;
  void (*multiply)(Strip<T>&, const T*, const TileRows<T>&, Index);
};

/// Few rows take wider tiles, since it takes 8 independent sums to keep the FMA units busy.
constexpr int widest_tile(int rows) { return std::max(Target::tile_vectors, 8 / rows); }

template <class Kind, int rows, int vectors, class T>
inline constexpr Tile<T> tile{vectors * lanes<T>, multiply_tile<Kind, rows, vectors, T>};

/// Each width is half of the one before, down to one vector.
template <class Kind, int rows, class T, int widest = widest_tile(rows)>
inline constexpr Tile<T> tiles_of_height[]{tile<Kind, rows, widest, T>, tile<Kind, rows, std::max(1, widest / 2), T>,
                                           tile<Kind, rows, std::max(1, widest / 4), T>, tile<Kind, rows, 1, T>};

template <class Kind, class T, int... below>
constexpr std::array<const Tile<T>*, Target::tile_rows> tiles_by_height(std::integer_sequence<int, below...> /*rows*/) {
  return {tiles_of_height<Kind, below + 1, T>...};
}

/// Starts to fetch some terms of the rows that follow a strip of `rows` rows.
template <class T>
TRAINKERN_DETAIL_INLINE void prefetch_next_strip(const Strip<T>& strip, Index rows, Range terms) {
  constexpr Index line = cache_line / size_of<T>;
  const auto fetch = [&](Index r, Index k) {
    prefetch<CacheLevel::second>(strip.a, (r * strip.a_row_stride + k * strip.a_depth_stride) * size_of<T>);
  };
  if (strip.a_depth_stride == 1) {
    for (Index k = round_up(terms.begin, line); k < terms.end; k += line) {
      for (Index r = 0; r < Target::tile_rows; ++r) fetch(rows + r, k);
    }
  } else {
    for (Index k = terms.begin; k < terms.end; ++k) fetch(line, k);
  }
}

/// The last part of a vector of some rows, through a copy.
template <class T>
TRAINKERN_DETAIL_NOINLINE void multiply_part_of_tile(const Tile<T>& whole, Strip<T>& strip, const T* b,
                                                     std::span<T* const> out, Range cols) {
  T memory[Target::tile_rows * lanes<T>]{};
  TileRows<T> staged{};
  for (std::size_t r = 0; r < out.size(); ++r) {
    staged[r] = memory + r * lanes<T>;
    if (strip.accumulate) store(staged[r], load(out[r] + cols.begin, cols.size()));
  }
  whole.multiply(strip, b, staged, 0);
  for (std::size_t r = 0; r < out.size(); ++r) store(out[r] + cols.begin, load(staged[r]), cols.size());
}

/// Covers some rows of the output with the widest tiles that fit.
template <class T>
TRAINKERN_DETAIL_INLINE void multiply_strip(Strip<T>& strip, Range rows, const BlockProduct<T>& job,
                                            const Tile<T>* next) {
  TileRows<T> starts;
  const std::span<T*> out(starts.data(), static_cast<std::size_t>(rows.size()));
  for (Index r = rows.begin; r < rows.end; ++r)
    out.data()[r - rows.begin] = job.out[job.out_rows != nullptr ? job.out_rows[r] : r];

  Range ahead{0, 0};
  for (Index c = 0; c < job.b.count; c += next->cols) {
    if (strip.terms_ahead > 0) {
      ahead = {ahead.end, std::min(strip.depth, ahead.end + strip.terms_ahead)};
      prefetch_next_strip(strip, rows.size(), ahead);
    }
    const Index rest = job.b.count - c;
    while (next->cols > rest && next->cols > lanes<T>) ++next;
    const T* const columns = job.b.data + c / tile_cols<T> * strip.panel_stride + c % tile_cols<T>;
    if (rest < lanes<T>) return multiply_part_of_tile<T>(*next, strip, columns, out, {c, job.b.count});
    for (const T* const row : out) {
      TRAINKERN_DETAIL_UNROLL
      for (Index byte = 0; byte < tile_cols<T> * size_of<T>; byte += cache_line) prefetch(row + c, byte);
    }
    next->multiply(strip, columns, starts, c);
  }
}

/// All kinds of product share this. They differ in their tiles, by height.
template <class T>
TRAINKERN_DETAIL_NOINLINE void multiply_strips(const BlockProduct<T>& job, Index depth, const Tile<T>* const* tiles) {
  constexpr Index height = Target::tile_rows;
  if (job.rows == 0 || job.b.count == 0) return;
  const Index strips = ceil_div(job.rows, height);
  const bool packed = job.a_layout == LeftLayout::packed, plain = job.a_layout == LeftLayout::plain;
  const Index unpacked_depth_stride = plain ? 1 : job.a.stride;
  Strip<T> strip{.a = job.a.data,
                 .a_row_stride = plain ? job.a.stride : 1,
                 .a_depth_stride = packed ? height : unpacked_depth_stride,
                 .panel_stride = job.b.stride(),
                 .depth = depth,
                 .terms = job.terms.data(),
                 .first_term = job.first_term,
                 .accumulate = job.accumulate,
                 .next_b = job.b.data,
                 .prefetched = 0,
                 .prefetch_step = 0,
                 .terms_ahead = 0};
  // Where the tiles have no b to fetch and the rows of a lie close, they fetch its next strip. That stalls nothing.
  const bool tiles_fetch_a = job.prefetch_a && plain && job.next_b == nullptr && job.a.stride < 2 * depth;
  const Index tiles_across = ceil_div(job.b.count, tile_cols<T>);
  if (tiles_fetch_a) {
    strip.prefetch_step = std::min(cache_line, ceil_div(height * job.a.stride * size_of<T>, tiles_across * depth));
  } else if (job.prefetch_a) {
    strip.terms_ahead = ceil_div(depth, tiles_across);
  }
  if (job.next_b != nullptr) {
    strip.next_b = job.next_b;
    strip.prefetch_step = std::min(cache_line, ceil_div(tile_cols<T> * size_of<T>, strips));
  }
  if (job.next_size > 0 && depth > 0) {
    const Index terms = strips * tiles_across * depth;
    strip.prefetch_step = std::min(cache_line, ceil_div(job.next_size * size_of<T>, terms));
  }
  // Unpacked rows are shared out evenly, since a last strip of one or two would run at a fraction of the speed.
  const Index tall = packed || strips <= 1 ? height : ceil_div(job.rows, strips);
  const Index tall_strips = packed ? strips : job.rows - strips * (tall - 1);
  for (Index i = 0, row = 0; i < strips; ++i) {
    const Index count = std::min(job.rows - row, i < tall_strips ? tall : tall - 1);
    strip.a = packed ? job.a[i] : job.a.data + row * strip.a_row_stride;
    if (tiles_fetch_a) {
      strip.next_b = strip.a;
      strip.prefetched = count * job.a.stride * size_of<T>;
    }
    multiply_strip(strip, {row, row + count}, job, tiles[count - 1]);
    row += count;
  }
}

template <class Kind = AllTerms, class T>
void multiply_block(Target /*target*/, const BlockProduct<T>& job) {
  static constexpr auto tiles = tiles_by_height<Kind, T>(std::make_integer_sequence<int, Target::tile_rows>());
  multiply_strips(job, std::is_same_v<Kind, ListedTerms> ? std::ssize(job.terms) : job.b.depth, tiles.data());
}
