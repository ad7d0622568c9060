// Single primitives over arrays, for the tests.

inline void probe_activations(Target /*target*/, const float* x, float* sigmoids, float* tanhs, Index size) {
  for_each_vector<float>(size, [=](Index i, auto count) {
    store(sigmoids + i, sigmoid(load(x + i, count)), count);
    store(tanhs + i, tanh(load(x + i, count)), count);
  });
}

inline void probe_exponentials(Target /*target*/, const float* x, float* exponentials, Index size) {
  for_each_vector<float>(
      size, [=](Index i, auto count) { store(exponentials + i, exp_of_negative(load(x + i, count)), count); });
}

inline void probe_logarithms(Target /*target*/, const float* x, float* logarithms, Index size) {
  for_each_vector<float>(
      size, [=](Index i, auto count) { store(logarithms + i, log1p_of_fraction(load(x + i, count)), count); });
}

template <class From, class To>
void probe_conversion(Target /*target*/, const From* from, To* to, Index size) {
  for_each_vector<From>(size, [=](Index i, auto count) { store(to + i, load(from + i, count), count); });
}
