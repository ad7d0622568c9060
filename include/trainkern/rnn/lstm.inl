// The LSTM's equations, for the units that `at` refers to. σ is the recurrent activation and φ the activation.
//
//   i, f, o = σ(their sums)    g = φ(its sum)    c' = f c + i g    h' = o φ(c')

template <class At>
TRAINKERN_DETAIL_INLINE void step_forward(LstmEquations /*cell*/, int /*stage*/, const At& at) {
  using Lstm = LstmEquations;
  const auto i = at.recurrent_activation(at.sum(Lstm::input));
  const auto f = at.recurrent_activation(at.sum(Lstm::forget));
  const auto g = at.activation(at.sum(Lstm::candidate));
  const auto o = at.recurrent_activation(at.sum(Lstm::output));
  const auto c = at.state(Lstm::c);
  const auto new_c = f * c + i * g;
  at.set(Lstm::input, i);
  at.set(Lstm::forget, f);
  at.set(Lstm::candidate, g);
  at.set(Lstm::output, o);
  at.set(Lstm::previous_c, c);
  at.set_state(Lstm::c, new_c);
}

template <class At>
TRAINKERN_DETAIL_INLINE void step_output(LstmEquations /*cell*/, int /*stage*/, const At& at) {
  using Lstm = LstmEquations;
  at.set_state(Lstm::h, at.get(Lstm::output) * at.activation(at.state(Lstm::c)));
}

/// The state holds gradients now, and each gate's block ends up with the gradient of its sum.
template <class At>
TRAINKERN_DETAIL_INLINE void step_backward(LstmEquations /*cell*/, int /*stage*/, const At& at) {
  using Lstm = LstmEquations;
  const auto i = at.get(Lstm::input);
  const auto f = at.get(Lstm::forget);
  const auto g = at.get(Lstm::candidate);
  const auto o = at.get(Lstm::output);
  const auto c = at.get(Lstm::previous_c);
  const auto activated_c = at.activation(f * c + i * g);  // cheaper to compute again than to fetch
  const auto d_h = at.state(Lstm::h);
  const auto d_c = at.state(Lstm::c) + d_h * o * at.activation_slope(activated_c);
  at.set(Lstm::input, d_c * g * at.recurrent_slope(i));
  at.set(Lstm::forget, d_c * c * at.recurrent_slope(f));
  at.set(Lstm::candidate, d_c * i * at.activation_slope(g));
  at.set(Lstm::output, d_h * activated_c * at.recurrent_slope(o));
  at.set_state(Lstm::c, d_c * f);
  at.clear_state(Lstm::h);  // the earlier h acts through the products alone
}
