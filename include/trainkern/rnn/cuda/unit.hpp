#pragma once

// A thread takes one unit of one sample through a cell's equations, with its record and state in registers.

#include "trainkern/rnn/cuda/recording.hpp"

namespace trainkern::detail::gpu {

/// An index that is only known at run time goes through a comparison with each, since it would move them to memory.
template <int size>
struct Registers {
  float values[size] = {};

  __device__ float& operator[](int i) { return values[i]; }

  template <class Visit>
  __device__ __forceinline__ void for_each(Visit visit) {
    TRAINKERN_DETAIL_DEVICE_UNROLL
    for (int i = 0; i < size; ++i) visit(i, values[i]);
  }
  __device__ float select(int index) {
    float selected = 0;
    for_each([&](int i, float value) { selected = i == index ? value : selected; });
    return selected;
  }
  __device__ void add_to(int index, float term) {
    for_each([&](int i, float& value) { value = i == index ? value + term : value; });
  }
};

/// h, and one for the cell's use; or their gradients.
using State = Registers<2>;

/// The state of all samples, which passes from kernel to kernel.
struct CarriedState {
  MatrixView<float> h, c;

  void allocate(Arena& arena, Index batch, Index units) {
    h = take_matrix<float>(arena, batch, units);
    c = take_matrix<float>(arena, batch, units);
  }
};

/// Either matrix may be absent.
template <class T>
__device__ State load_state(const MatrixView<T>& h, const MatrixView<T>& c, Place at) {
  return {{h.given() ? h(at.row, at.col) : 0, c.given() ? c(at.row, at.col) : 0}};
}

__device__ inline void store_state(const MatrixView<float>& h, const MatrixView<float>& c, Place at, State state) {
  if (h.given()) h(at.row, at.col) = state[0];
  if (c.given()) c(at.row, at.col) = state[1];
}

/// A cell's Layout, as a kernel can index it.
struct CellPlan {
  Layout layout;
  int targets[max_gates] = {};

  explicit CellPlan(const Layout& its_layout) : layout(its_layout) {
    for (int g = 0; g < layout.gate_count; ++g) targets[g] = layout.gate(g).target;
  }
};

/// Which kernel of the time loop this is.
struct Moment {
  Index n = 0, t = 0;  // step t is processed n-th
  int stage_number = 0;
  Stage stage;
  bool ends_step = false;

  Moment(const Layout& layout, Index steps, Index nth, int number)
      : n(nth),
        t(layout.step_at(nth, steps)),
        stage_number(number),
        stage(layout.stage(number)),
        ends_step(number + 1 == layout.stage_count) {}
};

/// What a cell's equations see. GateLanes is its twin on the CPU.
template <class Equations>
struct Unit {
  const Layout& layout;
  Registers<Equations::block_count>& blocks;
  State& carried;
  const float* biases = nullptr;

  [[nodiscard]] __device__ float get(int block) const { return blocks[block]; }
  __device__ void set(int block, float value) const { blocks[block] = value; }
  [[nodiscard]] __device__ float sum(int block) const { return blocks[block] + biases[layout.offset_of(block)]; }

  [[nodiscard]] __device__ float state(int block) const { return carried[block]; }
  __device__ void set_state(int block, float value) const { carried[block] = value; }
  __device__ void clear_state(int block) const { carried[block] = 0; }

  [[nodiscard]] __device__ float recurrent_activation(float x) const {
    return activate_lanes(layout.options.recurrent_activation, x);
  }
  [[nodiscard]] __device__ float activation(float x) const { return activate_lanes(layout.options.activation, x); }
  [[nodiscard]] __device__ float recurrent_slope(float y) const {
    return slope(layout.options.recurrent_activation, y);
  }
  [[nodiscard]] __device__ float activation_slope(float y) const { return slope(layout.options.activation, y); }
};

/// A cell's copy of its weights.
struct CellWeights {
  OperandMatrix kernel, recurrent_kernel;
  float* biases = nullptr;  // laid out like a record

  /// Of all the cell's products.
  [[nodiscard]] Format format() const { return kernel.format; }
};

}  // namespace trainkern::detail::gpu
