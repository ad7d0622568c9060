/// The activations of hand-fused cells, and their slopes in terms of their values.
struct GateActivations {
  TRAINKERN_DETAIL_INLINE static F32 recurrent_activation(F32 x) { return sigmoid(x); }
  TRAINKERN_DETAIL_INLINE static F32 activation(F32 x) { return tanh(x); }
  TRAINKERN_DETAIL_INLINE static F32 recurrent_slope(F32 y) { return y * (1 - y); }
  TRAINKERN_DETAIL_INLINE static F32 activation_slope(F32 y) { return 1 - y * y; }
};

/// Where the blocks of a record, of the biases and of a state start.
struct BlockOffsets {
  std::array<Index, max_blocks> record, biases;
  Index c;
};

/// What a cell's equations see of one vector of units of one sample.
///
/// Where gates are joined, the last vector of a block reaches into the next, and only `count` lanes are its own.
template <class Count = Whole>
struct GateLanes : GateActivations {
  float* record;
  float* carried;
  const float* biases;
  const BlockOffsets& offsets;
  Count count = {};

  [[nodiscard]] TRAINKERN_DETAIL_INLINE F32 get(int block) const { return load(start_of(block)); }
  TRAINKERN_DETAIL_INLINE void set(int block, F32 value) const {
    store(start_of(block), fill_past<float>(count, value, get(block)));
  }
  /// The products in a block, plus their biases.
  [[nodiscard]] TRAINKERN_DETAIL_INLINE F32 sum(int block) const {
    return get(block) + load(biases + offsets.biases[static_cast<std::size_t>(block)]);
  }

  [[nodiscard]] TRAINKERN_DETAIL_INLINE F32 state(int block) const { return load(carried + block * offsets.c); }
  TRAINKERN_DETAIL_INLINE void set_state(int block, F32 value) const { store(carried + block * offsets.c, value); }
  TRAINKERN_DETAIL_INLINE void clear_state(int block) const { set_state(block, splat(0.0F)); }

  [[nodiscard]] TRAINKERN_DETAIL_INLINE float* start_of(int block) const {
    return record + offsets.record[static_cast<std::size_t>(block)];
  }
};

/// The parts of a cell's equations, each of which is a loop over the units.
enum class GatePart { gates, output, backward };

template <class Equations, GatePart part, class Count>
TRAINKERN_DETAIL_INLINE void run_part(int stage, const GateLanes<Count>& at, Index record_stride) {
  if constexpr (part == GatePart::gates) step_forward(Equations{}, stage, at);
  if constexpr (part == GatePart::output) step_output(Equations{}, stage, at);
  if constexpr (part == GatePart::backward) {
    // The records are out of the first-level cache, and their blocks are too short for the hardware prefetcher.
    TRAINKERN_DETAIL_UNROLL
    for (int block = 0; block < Equations::block_count; ++block)
      prefetch(at.start_of(block), record_stride * size_of<float>);
    step_backward(Equations{}, stage, at);
  }
}

/// Every unit goes through the same instructions, and so gets the same bits anywhere.
template <class Equations, GatePart part>
TRAINKERN_DETAIL_NOINLINE void run_over_units(const EquationJob<float>& job, const Records<float> records) {
  const BlockOffsets offsets{.record = job.plan.blocks, .biases = job.plan.blocks, .c = job.plan.c_offset};
  const Rows<float> states = job.states;
  const float* const biases = job.constants;
  const Index rest = job.plan.fused_units % lanes<float>, whole = job.plan.fused_units - rest;
  const int stage = job.stage.fused_id;
  for (Index r = 0; r < records.count; ++r) {
    float* const record = records.rows[r];
    float* const state = states[records.places[r].sample];
    for (Index u = 0; u < whole; u += lanes<float>)
      run_part<Equations, part>(stage, GateLanes<>{{}, record + u, state + u, biases + u, offsets},
                                records.rows.stride);
  }
  if constexpr (Equations::can_join_gates) {
    for (Index r = 0; r < records.count && rest > 0; ++r) {
      float* const state = states[records.places[r].sample];
      const GateLanes<Index> at{{}, records.rows[r] + whole, state + whole, biases + whole, offsets, rest};
      run_part<Equations, part>(stage, at, records.rows.stride);
    }
  }
}

/// A few records at a time, which stay in the first-level cache from one loop to the next.
template <class Equations, Pass pass>
void run_gates(Target /*target*/, const EquationJob<float>& job) {
  for (Index r = 0; r < job.records.count; r += job.tile_rows) {
    const Records<float> some = job.records.part(r, std::min(job.tile_rows, job.records.count - r));
    if constexpr (pass == Pass::forward) {
      // In one loop, an activation of an activation is too long a chain for the CPU to overlap with the next.
      run_over_units<Equations, GatePart::gates>(job, some);
      run_over_units<Equations, GatePart::output>(job, some);
    } else {
      run_over_units<Equations, GatePart::backward>(job, some);
    }
  }
}
