// The GRU's equations, for the units that `at` refers to. σ is the recurrent activation and φ the activation.
//
//   z, r = σ(their sums)    h' = z h + (1 - z) g
//   g = φ(x W + b + r (h U + d)) with reset_after, and g = φ(x W + b + (r h) U) without

template <class At>
TRAINKERN_DETAIL_INLINE void step_forward(GruEquations /*cell*/, int stage, const At& at) {
  using Gru = GruEquations;
  if (stage == Gru::reset_only) {
    const auto r = at.recurrent_activation(at.sum(Gru::reset));
    at.set(Gru::reset, r);
    at.set(Gru::around_reset, r * at.get(Gru::previous_h));
    return;
  }
  auto sum = at.sum(Gru::candidate);
  if (stage == Gru::whole) {
    const auto r = at.recurrent_activation(at.sum(Gru::reset));
    const auto recurrent = at.sum(Gru::around_reset);
    at.set(Gru::reset, r);
    at.set(Gru::around_reset, recurrent);
    sum = sum + r * recurrent;
  }
  at.set(Gru::update, at.recurrent_activation(at.sum(Gru::update)));
  at.set(Gru::candidate, sum);
}

template <class At>
TRAINKERN_DETAIL_INLINE void step_output(GruEquations /*cell*/, int stage, const At& at) {
  using Gru = GruEquations;
  if (stage == Gru::reset_only) return;
  const auto z = at.get(Gru::update);
  const auto g = at.activation(at.get(Gru::candidate));
  at.set(Gru::candidate, g);
  at.set_state(Gru::h, z * at.get(Gru::previous_h) + (1 - z) * g);
}

/// The state holds gradients now, and each gate's block ends up with the gradient of its sum.
template <class At>
TRAINKERN_DETAIL_INLINE void step_backward(GruEquations /*cell*/, int stage, const At& at) {
  using Gru = GruEquations;
  const auto h = at.get(Gru::previous_h);
  const auto r = at.get(Gru::reset);
  const auto d_h = at.state(Gru::h);
  if (stage == Gru::reset_only) {
    const auto d_reset_h = at.state(Gru::reset_h);
    at.set(Gru::reset, d_reset_h * h * at.recurrent_slope(r));
    at.set_state(Gru::h, d_h + d_reset_h * r);
    at.clear_state(Gru::reset_h);
    return;
  }
  const auto z = at.get(Gru::update);
  const auto g = at.get(Gru::candidate);
  const auto d_sum = d_h * (1 - z) * at.activation_slope(g);
  at.set(Gru::update, d_h * (h - g) * at.recurrent_slope(z));
  at.set(Gru::candidate, d_sum);
  at.set_state(Gru::h, d_h * z);
  if (stage == Gru::whole) {
    at.set(Gru::reset, d_sum * at.get(Gru::around_reset) * at.recurrent_slope(r));
    at.set(Gru::around_reset, d_sum * r);
  }
}
