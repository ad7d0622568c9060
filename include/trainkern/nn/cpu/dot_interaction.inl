// The dot interaction. The forward gives each lane a sample, so it sums across no lanes, and fills its vectors at any
// width and count. The backward multiplies a sample's symmetric matrix of d_out by its features, both where they lie.

/// The dots of the vectors from i on with those from j on. `dots` is the place of the pair (i, 0).
template <class T>
TRAINKERN_DETAIL_INLINE void interact_tile(Rows<const T> features, Index size, Index i, Index j, T* dots) {
  constexpr Index tile = InteractionShape::tile;
  const Rows<const T> upper = features.from(i), lower = features.from(j);
  Vec<T> sums[tile][tile];
  TRAINKERN_DETAIL_UNROLL
  for (Index n = 0; n < tile * tile; ++n) sums[n / tile][n % tile] = splat(T{0});
  for (Index k = 0; k != size; k += lanes<T>) {
    Vec<T> right[tile];
    TRAINKERN_DETAIL_UNROLL
    for (Index c = 0; c < tile; ++c) right[c] = load(lower[c] + k);
    TRAINKERN_DETAIL_UNROLL
    for (Index r = 0; r < tile; ++r) {
      const Vec<T> left = load(upper[r] + k);
      TRAINKERN_DETAIL_UNROLL
      for (Index c = 0; c < tile; ++c) sums[r][c] = mul_add(left, right[c], sums[r][c]);
    }
  }
  const bool on_diagonal = j + 1 == i;
  TRAINKERN_DETAIL_UNROLL
  for (Index r = 0; r < tile; ++r) {
    TRAINKERN_DETAIL_UNROLL
    for (Index c = 0; c < tile; ++c) {
      if (c <= r || !on_diagonal) store(dots + (j + c) * lanes<T>, sums[r][c]);
    }
    dots += (i + r) * lanes<T>;
  }
}

template <class T>
void interact_rows(Target target, InteractionShape shape, Rows<const T> features, Rows<T> out, Range rows, T* scratch) {
  constexpr Index tile = InteractionShape::tile;
  const Index size = shape.width * lanes<T>;
  const Index strips = (shape.padded_vectors() - 1) / tile, tiles = strips * (strips + 1) / 2;
  const Rows<T> by_column{.data = scratch, .stride = lanes<T>};
  const Rows<T> waiting = by_column.from(shape.padded_vectors() * shape.width);
  std::fill(by_column[shape.cols()], waiting[0], T{0});

  for (Index top = rows.begin; top < rows.end; top += lanes<T>) {
    const Index samples = std::min(lanes<T>, rows.end - top);
    const Index next = top + samples, next_samples = std::min(lanes<T>, rows.end - next);
    const Index ahead = next_samples > 0 ? next : top;
    BlockAhead next_features(features.from(ahead), next_samples, shape.cols(), tiles);
    BlockAhead next_out(out.from(ahead), next_samples, shape.pairs(), tiles);
    if (samples < lanes<T>) std::fill(by_column[0], by_column[shape.cols()], T{0});
    transpose(target, features.from(top), samples, shape.cols(), by_column);

    Index stored = 0;
    for (Index i = 1; i < shape.vectors; i += tile) {
      for (Index j = 0; j < i; j += tile) {
        next_features.fetch();
        next_out.fetch();
        interact_tile<T>({.data = scratch, .stride = size}, size, i, j, waiting[first_pair_of(i) - stored]);
      }
      // Finished dots are transposed into out in squares of lanes x lanes. The rest wait, except after the last strip.
      const Index ready = std::min(shape.pairs(), first_pair_of(i + tile)) - stored;
      const Index leaving = i + tile < shape.vectors ? ready / lanes<T> * lanes<T> : ready;
      if (leaving == 0) continue;
      transpose<T>(target, waiting, leaving, samples, out.from(top, stored));
      for (Index n = leaving; n < ready; ++n) store(waiting[n - leaving], load(waiting[n]));
      stored += leaving;
    }
  }
}

/// Some columns of one sample's vectors, for the backward.
template <class T>
struct InteractionColumns {
  const T *features, *d_out;
  T* d_features;
  Index vectors, width;
  Index second;  // from a tile's first vector of columns to its second, which may overlap it
};

/// The gradient of `height` of a sample's vectors, from i on: `across` vectors of columns of each.
template <int height, int across, class T, class Count>
void differentiate_interaction_tile(const InteractionColumns<T>& at, Index i, Count count) {
  const Index width = at.width, second = at.second;
  Vec<T> sums[height][across];
  TRAINKERN_DETAIL_UNROLL
  for (int n = 0; n < height * across; ++n) sums[n / across][n % across] = splat(T{0});

  // Adds the next vector of the sample to all rows of the tile but its own. factor(r) is d_out of their pair.
  const T* other = at.features;
  const auto add_next = [&](int own_row, auto factor) {
    Vec<T> right[across];
    TRAINKERN_DETAIL_UNROLL
    for (int v = 0; v < across; ++v) right[v] = load(other + v * second, count);
    TRAINKERN_DETAIL_UNROLL
    for (int r = 0; r < height; ++r) {
      if (r == own_row) continue;
      const Vec<T> left = splat(factor(r));
      TRAINKERN_DETAIL_UNROLL
      for (int v = 0; v < across; ++v) sums[r][v] = mul_add(left, right[v], sums[r][v]);
    }
    other += width;
  };

  const T* pairs[height];
  TRAINKERN_DETAIL_UNROLL
  for (int r = 0; r < height; ++r) pairs[r] = at.d_out + first_pair_of(i + r);
  for (Index j = 0; j < i; ++j) add_next(-1, [&](int r) { return pairs[r][j]; });
  TRAINKERN_DETAIL_UNROLL
  for (int c = 0; c < height; ++c) add_next(c, [&](int r) { return c < r ? pairs[r][i + c] : pairs[c][i + r]; });
  Index below = first_pair_of(i + height) + i;
  for (Index j = i + height; j < at.vectors; below += j++) add_next(-1, [&](int r) { return at.d_out[below + r]; });

  // Partial stores are slow, so a narrow vector is stored whole. It spills into the next ones, which are written later.
  const Index last_whole = at.vectors * width - lanes<T>;
  TRAINKERN_DETAIL_UNROLL
  for (int n = 0; n < height * across; ++n) {
    const Index c = (i + n / across) * width + n % across * second;
    if (std::is_same_v<Count, Whole> || c <= last_whole) {
      store(at.d_features + c, sums[n / across][n % across]);
    } else {
      store(at.d_features + c, sums[n / across][n % across], count);
    }
  }
}

/// A tile of `rows` rows, which are at most `height`.
template <int height, int across, class T, class Count>
TRAINKERN_DETAIL_INLINE void differentiate_interaction_rows(Index rows, const InteractionColumns<T>& at, Index i,
                                                            Count count) {
  if constexpr (height > 1) {
    if (rows < height) return differentiate_interaction_rows<height - 1, across>(rows, at, i, count);
  }
  differentiate_interaction_tile<height, across>(at, i, count);
}

template <class T>
void differentiate_interactions(Target /*target*/, InteractionShape shape, Rows<const T> features, Rows<const T> d_out,
                                Rows<T> d_features, Range rows) {
  constexpr int tallest = 6;
  const Index width = shape.width, step = std::min(width, 2 * lanes<T>);
  // The vectors are shared out evenly, since a tile of one or two would run at a fraction of the speed.
  const Index strips = ceil_div(shape.vectors, tallest), tall = ceil_div(shape.vectors, strips);
  const Index tall_strips = shape.vectors - strips * (tall - 1), tiles = strips * ceil_div(width, step);
  BlockAhead next[]{
      {features, 1, shape.cols(), tiles}, {d_out, 1, shape.pairs(), tiles}, {d_features, 1, shape.cols(), tiles}};

  for (Index r = rows.begin; r < rows.end; ++r) {
    for (BlockAhead& row : next) row.move_to(std::min(r + 2, rows.end - 1));
    for (Index done = 0; done < width; done += step) {
      const Index cols = std::min(step, width - done);
      // If fewer columns than lanes are left, the tile starts earlier, and computes some columns again.
      const Index c = std::max<Index>(0, std::min(done, width - lanes<T>));
      const InteractionColumns<T> at{.features = features[r] + c,
                                     .d_out = d_out[r],
                                     .d_features = d_features[r] + c,
                                     .vectors = shape.vectors,
                                     .width = width,
                                     .second = cols - lanes<T>};
      for (Index strip = 0, i = 0; strip < strips; ++strip) {
        for (BlockAhead& row : next) row.fetch();
        const Index height = strip < tall_strips ? tall : tall - 1;
        if (cols > lanes<T>) {
          differentiate_interaction_rows<tallest, 2>(height, at, i, Whole{});
        } else if (width >= lanes<T>) {
          differentiate_interaction_rows<tallest, 1>(height, at, i, Whole{});
        } else {
          differentiate_interaction_rows<tallest, 1>(height, at, i, width);
        }
        i += height;
      }
    }
  }
}
