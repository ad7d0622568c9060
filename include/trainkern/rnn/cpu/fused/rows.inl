/// What a cell's equations see of one vector of units of one sample. PlainUnit documents it.
struct GateLanes {
  float* record;
  float* carried;
  const float* biases;
  Index size, bias_size = size;  // of a block

  [[nodiscard]] TRAINKERN_DETAIL_INLINE F32 get(int block) const { return load(record + block * size); }
  TRAINKERN_DETAIL_INLINE void set(int block, F32 value) const { store(record + block * size, value); }
  [[nodiscard]] TRAINKERN_DETAIL_INLINE F32 sum(int block) const {
    return get(block) + load(biases + block * bias_size);
  }

  [[nodiscard]] TRAINKERN_DETAIL_INLINE F32 state(int block) const { return load(carried + block * size); }
  TRAINKERN_DETAIL_INLINE void set_state(int block, F32 value) const { store(carried + block * size, value); }
  TRAINKERN_DETAIL_INLINE void clear_state(int block) const { set_state(block, splat(0.0F)); }

  TRAINKERN_DETAIL_INLINE static F32 recurrent_activation(F32 x) { return sigmoid(x); }
  TRAINKERN_DETAIL_INLINE static F32 activation(F32 x) { return tanh(x); }
  TRAINKERN_DETAIL_INLINE static F32 recurrent_slope(F32 y) { return y * (1 - y); }
  TRAINKERN_DETAIL_INLINE static F32 activation_slope(F32 y) { return 1 - y * y; }
};

/// Blocks are whole vectors, so every unit goes through the same instructions and gets the same bits anywhere.
template <class Equations, Pass pass>
void run_gates(Target /*target*/, GateJob job) {
  for (Index r = 0; r < job.records.count; ++r) {
    float* const record = job.records.rows[r];
    float* const state = job.states[job.records.places[r].sample];
    const auto at = [&](Index u) {
      return GateLanes{.record = record + u, .carried = state + u, .biases = job.biases + u, .size = job.block};
    };
    if constexpr (pass == Pass::forward) {
      // In one loop, an activation of an activation is too long a chain for the CPU to overlap with the next.
      for (Index u = 0; u < job.block; u += lanes<float>) step_forward(Equations{}, job.stage, at(u));
      for (Index u = 0; u < job.block; u += lanes<float>) step_output(Equations{}, job.stage, at(u));
    } else {
      for (Index u = 0; u < job.block; u += lanes<float>) {
        // The records are out of the caches, and their blocks are too short for the CPU to see them coming.
        TRAINKERN_DETAIL_UNROLL
        for (int block = 0; block < Equations::block_count; ++block)
          prefetch(record + block * job.block + u, job.records.rows.stride * size_of<float>);
        step_backward(Equations{}, job.stage, at(u));
      }
    }
  }
}
