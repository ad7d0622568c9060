// The last step of a product.

/// Adds the bias to some of the output, and applies the activation. Callers do so while it is still in the cache.
template <class T>
TRAINKERN_DETAIL_NOINLINE void finish_product(Target /*target*/, const Product<T>& job, Range rows, Range cols) {
  const T* const bias = job.bias == nullptr ? nullptr : job.bias + cols.begin;
  const Activation activation = job.activation;
  for (Index r = rows.begin; r < rows.end; ++r) {
    T* const out = row_data(job.out, r) + cols.begin;
    for_each_vector<T>(cols.size(), [=](Index c, auto count) {
      const Vec<T> sum = bias == nullptr ? load(out + c, count) : load(out + c, count) + load(bias + c, count);
      store(out + c, activate_lanes(activation, sum), count);
    });
  }
}
