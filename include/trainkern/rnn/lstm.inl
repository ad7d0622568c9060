// The LSTM's equations, for the units that `at` stands on.

template <class At>
TRAINKERN_DETAIL_INLINE void step_forward(LstmEquations /*cell*/, int /*stage*/, const At& at) {
  using Lstm = LstmEquations;
  const auto i = at.gate(at.sum(Lstm::input));
  const auto f = at.gate(at.sum(Lstm::forget));
  const auto g = at.squash(at.sum(Lstm::candidate));
  const auto o = at.gate(at.sum(Lstm::output));
  const auto c_before = at.state(1);
  const auto c = f * c_before + i * g;
  at.set(Lstm::input, i);
  at.set(Lstm::forget, f);
  at.set(Lstm::candidate, g);
  at.set(Lstm::output, o);
  at.set(Lstm::previous_c, c_before);
  at.set_state(1, c);
}

template <class At>
TRAINKERN_DETAIL_INLINE void step_output(LstmEquations /*cell*/, int /*stage*/, const At& at) {
  at.set_state(0, at.get(LstmEquations::output) * at.squash(at.state(1)));
}

/// The state holds gradients now, and each gate's block ends up with the gradient of its sum.
template <class At>
TRAINKERN_DETAIL_INLINE void step_backward(LstmEquations /*cell*/, int /*stage*/, const At& at) {
  using Lstm = LstmEquations;
  const auto i = at.get(Lstm::input), f = at.get(Lstm::forget), g = at.get(Lstm::candidate), o = at.get(Lstm::output);
  const auto c_before = at.get(Lstm::previous_c);
  const auto squashed = at.squash(f * c_before + i * g);  // cheaper to compute again than to fetch
  const auto d_h = at.state(0);
  const auto d_c = at.state(1) + d_h * o * at.squash_slope(squashed);
  at.set(Lstm::input, d_c * g * at.gate_slope(i));
  at.set(Lstm::forget, d_c * c_before * at.gate_slope(f));
  at.set(Lstm::candidate, d_c * i * at.squash_slope(g));
  at.set(Lstm::output, d_h * squashed * at.gate_slope(o));
  at.set_state(1, d_c * f);
  at.clear_state(0);
}
