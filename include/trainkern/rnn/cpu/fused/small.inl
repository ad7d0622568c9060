/// A sample's record and state. Their blocks lie a constant apart, so that the compiler can keep them in registers.
template <Wiring wiring>
struct SmallSample {
  alignas(cache_line) float record[wiring.block_count][max_small_units];
  alignas(cache_line) float state[2][max_small_units];
};

/// Calls body(u, count) as for_each_vector does. It is unrolled, or a copy would become a call of memcpy.
template <class Body>
TRAINKERN_DETAIL_INLINE void for_each_small_vector(Index units, const Body& body) {
  TRAINKERN_DETAIL_UNROLL
  for (Index u = 0; u < max_small_units; u += lanes<float>) {
    if (units - u < lanes<float>) break;
    body(u, Whole{});
  }
  const Index rest = units & (lanes<float> - 1);
  if (rest > 0) body(units - rest, rest);
}

template <class Equations, Wiring wiring>
struct SmallStep {
  Rows<const float> strips;  // as in SmallWeights
  Index inputs, units;

  template <Stage stage>
  TRAINKERN_DETAIL_INLINE void run_stage(const float* x, SmallSample<wiring>& sample) const {
    Rows<const float> next = strips;
    Index u = 0;
    for (; u + lanes<float> < units; u += 2 * lanes<float>, next = next.from(2)) run_tile<stage, 2>(x, next, sample, u);
    if (u < units) run_tile<stage, 1>(x, next, sample, u);
  }

 private:
  static constexpr Index row_size = wiring.gate_count * lanes<float>;
  static constexpr BlockOffsets offsets = [] {
    BlockOffsets all{.record = {}, .biases = {}, .c = max_small_units};
    for (std::size_t block = 0; block < max_blocks; ++block) {
      all.record[block] = static_cast<Index>(block) * max_small_units;
      all.biases[block] = static_cast<Index>(block) * lanes<float>;
    }
    return all;
  }();

  /// The products and the equations of some vectors of units, from unit u on.
  template <Stage stage, int vectors>
  TRAINKERN_DETAIL_INLINE void run_tile(const float* x, Rows<const float> own, SmallSample<wiring>& sample,
                                        Index u) const {
    const Rows<const float> kernel = own.from(0, wiring.block_count * lanes<float>);
    multiply<stage.gates, vectors>(x, inputs, kernel,
                                   [&](int g, Index c, F32 sums) { store(sample.record[g] + u + c, sums); });
    // While the state still holds the previous h, reading it there spares the wait for its copy.
    constexpr int source_block = wiring.gate(stage.gates.begin).source;
    const float* const source =
        source_block == wiring.previous_h && u == 0 ? sample.state[0] : sample.record[source_block];
    multiply<stage.gates, vectors>(source, units, kernel.from(0, inputs * row_size), [&](int g, Index c, F32 sums) {
      const int target = wiring.gate(g).target;
      float* const to = sample.record[target] + u + c;
      store(to, target == g ? sums + load(to) : sums);
    });

    const auto at = [&](int v) {
      return GateLanes<>{
          {}, sample.record[0] + u + v * lanes<float>, sample.state[0] + u + v * lanes<float>, own[v], offsets};
    };
    TRAINKERN_DETAIL_UNROLL
    for (int v = 0; v < vectors; ++v) step_forward(Equations{}, stage.id, at(v));
    TRAINKERN_DETAIL_UNROLL
    for (int v = 0; v < vectors; ++v) step_output(Equations{}, stage.id, at(v));
  }

  /// Calls put(gate, column, sums) with the products of a row. The gates go side by side, since one alone has too few
  /// sums to keep the FMA units busy.
  template <Gates gates, int vectors, class Put>
  TRAINKERN_DETAIL_INLINE static void multiply(const float* row, Index depth, Rows<const float> weights,
                                               const Put& put) {
    constexpr int count = gates.size() * vectors;
    F32 sums[count];
    TRAINKERN_DETAIL_UNROLL
    for (F32& sum : sums) sum = splat(0.0F);
    Index k = 0;
    for (; k + 4 <= depth; k += 4) add_terms<4, gates, vectors>(sums, row + k, weights.from(0, k * row_size));
    for (; k < depth; ++k) add_terms<1, gates, vectors>(sums, row + k, weights.from(0, k * row_size));
    TRAINKERN_DETAIL_UNROLL
    for (int i = 0; i < count; ++i) put(gates.begin + i / vectors, i % vectors * lanes<float>, sums[i]);
  }

  template <int terms, Gates gates, int vectors>
  TRAINKERN_DETAIL_INLINE static void add_terms(F32* sums, const float* row, Rows<const float> weights) {
    constexpr int count = gates.size() * vectors;
    TRAINKERN_DETAIL_UNROLL
    for (int k = 0; k < terms; ++k) {
      TRAINKERN_DETAIL_UNROLL
      for (int i = 0; i < count; ++i) {
        const float* const weight = weights[i % vectors] + k * row_size + (gates.begin + i / vectors) * lanes<float>;
        sums[i] = mul_add(splat(row[k]), load(weight), sums[i]);
      }
    }
  }
};

template <class Equations, Wiring wiring, class X>
TRAINKERN_DETAIL_NOINLINE void evaluate_sample_of(const SmallWeights<Compute<X>>& cell, const RnnForward<X>& arguments,
                                                  Index b) {
  const Layout& layout = cell.layout;
  const Index units = layout.units, steps = arguments.x.steps();
  const SmallStep<Equations, wiring> step{
      .strips = {cell.strips.data(), cell.strip_size}, .inputs = layout.inputs, .units = units};
  SmallSample<wiring> sample;
  [[maybe_unused]] float converted_x[std::is_same_v<X, float> ? 1 : max_block_depth];
  const auto clear = [&] {
    for_each_small_vector(max_small_units, [&](Index u, auto /*count*/) {
      store(sample.state[0] + u, splat(0.0F));
      store(sample.state[1] + u, splat(0.0F));
    });
  };
  const auto read_units = [units](const float* from, float* to) {
    for_each_small_vector(units, [=](Index u, auto count) { store(to + u, load(from + u, count)); });
  };
  const auto write_units = [units](const float* from, auto* to) {
    for_each_small_vector(units, [=](Index u, auto count) { store(to + u, load(from + u), count); });
  };

  clear();
  if (arguments.h0.given()) read_units(row_data(arguments.h0, b), sample.state[0]);
  if (arguments.c0.given()) read_units(row_data(arguments.c0, b), sample.state[1]);
  Visit visit;
  for (Index n = 0; n < steps; ++n) {
    const Index t = layout.step_at(n, steps);
    visit = Visit::to(arguments, layout.options, t, b, visit);
    if (visit.reset) clear();
    if (visit.valid) {
      const float* x = nullptr;
      if constexpr (std::is_same_v<X, float>) {
        x = &arguments.x(t, b, 0);
      } else {
        convert_elements(&arguments.x(t, b, 0), layout.inputs, converted_x);
        x = converted_x;
      }
      for_each_small_vector(max_small_units, [&](Index u, auto /*count*/) {
        store(sample.record[wiring.previous_h] + u, load(sample.state[0] + u));
      });
      step.template run_stage<wiring.stage(0)>(x, sample);
      if constexpr (wiring.stage_count > 1) step.template run_stage<wiring.stage(1)>(x, sample);
    }
    if (!arguments.y.given()) continue;
    if (visit.output) {
      write_units(sample.state[0], &arguments.y(t, b, 0));
    } else {
      std::fill_n(&arguments.y(t, b, 0), units, X{0});
    }
  }
  if (arguments.last.given()) write_units(sample.state[0], row_data(arguments.last, b));
  if (arguments.h.given()) write_units(sample.state[0], row_data(arguments.h, b));
  if (arguments.c.given()) write_units(sample.state[1], row_data(arguments.c, b));
}

/// reset_after is the one option that a wiring depends on.
template <class Equations, class X>
void evaluate_sample(Target /*target*/, const SmallWeights<Compute<X>>& cell, const RnnForward<X>& arguments, Index b) {
  if (cell.layout.options.reset_after)
    return evaluate_sample_of<Equations, Equations::wiring({.reset_after = true})>(cell, arguments, b);
  evaluate_sample_of<Equations, Equations::wiring({.reset_after = false})>(cell, arguments, b);
}
