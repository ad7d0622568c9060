// The column sums of a patch.

/// Adds the rows to `sums`, which has room for whole vectors. They go eight at a time, as a tree, so that a narrow
/// matrix does not wait for each addition.
template <class T>
TRAINKERN_DETAIL_NOINLINE void add_up_rows(const T* from, Index stride, Index rows, Index cols, Compute<T>* sums) {
  constexpr Index height = 8;
  Index r = 0;
  for (; r + height <= rows; r += height) {
    for_each_vector<T>(cols, [=, top = from + r * stride](Index c, auto count) {
      Vec<T> v[height];
      TRAINKERN_DETAIL_UNROLL
      for (Index i = 0; i < height; ++i) v[i] = load(top + i * stride + c, count);
      store(sums + c, load(sums + c) + (((v[0] + v[1]) + (v[2] + v[3])) + ((v[4] + v[5]) + (v[6] + v[7]))));
    });
  }
  for (; r < rows; ++r) {
    const T* const row = from + r * stride;
    for_each_vector<T>(cols, [=](Index c, auto count) { store(sums + c, load(sums + c) + load(row + c, count)); });
  }
}

/// Where rows are shorter than a vector and lie together, a vector's length of them are first summed as one.
template <class T>
void sum_columns(Target /*target*/, MatrixView<const T> matrix, Patch patch, Compute<T>* sums) {
  const T* const from = row_data(matrix, patch.rows.begin) + patch.cols.begin;
  const Index stride = matrix.row_stride(), rows = patch.rows.size(), cols = patch.cols.size();
  if (stride != cols || cols >= lanes<T>) return add_up_rows(from, stride, rows, cols, sums);

  Compute<T> folded[lanes<T> * lanes<T>];
  const Index width = cols * lanes<T>, long_rows = rows / lanes<T>;
  for (Index i = 0; i < width; i += lanes<T>) store(folded + i, splat(Compute<T>{0}));
  add_up_rows(from, width, long_rows, width, folded);
  add_up_rows<Compute<T>>(folded, cols, lanes<T>, cols, sums);
  add_up_rows(from + long_rows * width, cols, rows % lanes<T>, cols, sums);
}
