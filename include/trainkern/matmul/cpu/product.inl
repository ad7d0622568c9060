// The last step of a product.

/// Adds the bias to some of the output, and runs the epilogue. Callers do so while it is still in the cache.
template <class T>
TRAINKERN_DETAIL_NOINLINE void finish_product(Target /*target*/, const Product<T>& job, Range rows, Range cols) {
  if (job.epilogue != nullptr) return job.epilogue->run(Target::isa, job.bias, rows, cols);
  if (job.bias == nullptr) return;
  const T* const bias = job.bias + cols.begin;
  for (Index r = rows.begin; r < rows.end; ++r) {
    T* const out = row_data(job.out, r) + cols.begin;
    for_each_vector<T>(
        cols.size(), [=](Index c, auto count) { store(out + c, load(out + c, count) + load(bias + c, count), count); });
  }
}
