// The GRU's equations, for the units that `at` stands on.

template <class At>
TRAINKERN_DETAIL_INLINE void step_forward(GruEquations /*cell*/, int stage, const At& at) {
  using Gru = GruEquations;
  if (stage == Gru::reset_only) {
    const auto r = at.gate(at.sum(Gru::reset));
    at.set(Gru::reset, r);
    at.set(Gru::around_reset, r * at.get(Gru::previous_h));
    return;
  }
  auto sum = at.sum(Gru::candidate);
  if (stage == Gru::whole) {
    const auto r = at.gate(at.sum(Gru::reset));
    const auto recurrent = at.sum(Gru::around_reset);
    at.set(Gru::reset, r);
    at.set(Gru::around_reset, recurrent);
    sum = sum + r * recurrent;
  }
  at.set(Gru::update, at.gate(at.sum(Gru::update)));
  at.set(Gru::candidate, sum);
}

template <class At>
TRAINKERN_DETAIL_INLINE void step_output(GruEquations /*cell*/, int stage, const At& at) {
  using Gru = GruEquations;
  if (stage == Gru::reset_only) return;
  const auto z = at.get(Gru::update), g = at.squash(at.get(Gru::candidate));
  at.set(Gru::candidate, g);
  at.set_state(0, z * at.get(Gru::previous_h) + (1 - z) * g);
}

/// The state holds gradients now, and each gate's block ends up with the gradient of its sum.
template <class At>
TRAINKERN_DETAIL_INLINE void step_backward(GruEquations /*cell*/, int stage, const At& at) {
  using Gru = GruEquations;
  const auto h = at.get(Gru::previous_h), r = at.get(Gru::reset), d_h = at.state(0);
  if (stage == Gru::reset_only) {
    const auto d_reset_h = at.state(1);
    at.set(Gru::reset, d_reset_h * h * at.gate_slope(r));
    at.set_state(0, d_h + d_reset_h * r);
    at.clear_state(1);
    return;
  }
  const auto z = at.get(Gru::update), g = at.get(Gru::candidate);
  const auto d_sum = d_h * (1 - z) * at.squash_slope(g);
  at.set(Gru::update, d_h * (h - g) * at.gate_slope(z));
  at.set(Gru::candidate, d_sum);
  at.set_state(0, d_h * z);
  if (stage == Gru::whole) {
    at.set(Gru::reset, d_sum * at.get(Gru::around_reset) * at.gate_slope(r));
    at.set(Gru::around_reset, d_sum * r);
  }
}
