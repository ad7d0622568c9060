/// Writes the strips that SmallWeights describes. `kernels` are the kernel and the recurrent kernel.
template <class T>
void pack_strips(Target /*target*/, const Layout& layout, const std::array<MatrixView<const T>, 2>& kernels,
                 Rows<const T> biases, T* to) {
  const Index units = layout.units, gates = layout.gate_count;
  for_each_vector<T>(units, [&](Index u, auto count) {
    for (int block = 0; block < layout.block_count; ++block, to += lanes<T>) store(to, load(biases[block] + u));
    for (const MatrixView<const T>& matrix : kernels) {
      for (Index k = 0; k < matrix.rows(); ++k) {
        for (Index g = 0; g < gates; ++g, to += lanes<T>) store(to, load(row_data(matrix, k) + g * units + u, count));
      }
    }
  });
}
