#pragma once

// The gradients of the inputs and of the weights, from those of the gates at all steps.

#include <span>

#include "trainkern/dropout/cuda/column_sums.hpp"
#include "trainkern/rnn/cuda/backward.hpp"

namespace trainkern::detail::gpu {

template <class T>
struct SumInputGradients {
  Operands operands;
  OperandGradients gradients;
  SequenceView<T> d_x;

  __device__ void operator()(Place at) const {
    const Index t = at.row / d_x.batch(), sample = at.row % d_x.batch();
    Fragment sum = filled_with(0);
    for (int i = 0; i < operands.count; ++i)
      sum = sum + masked(operands.items[i].mask, in_row(sample, at), load(gradients.items[i], at));
    store(&d_x(t, sample, at.col), at.count, sum);
  }
};

struct AddMatrix {
  MatrixView<const float> term;
  MatrixView<float> sum;

  __device__ void operator()(Place at) const { store(sum, at, load(sum, at) + load(term, at)); }
};

template <class T>
class BatchGradients {
 public:
  BatchGradients(Call& call, const Blas& blas, const BackwardPass<T>& pass)
      : call_(call),
        blas_(blas),
        pass_(pass),
        layout_(pass.cell.layout),
        rows_(pass.recording.records.rows()),
        width_(layout_.offset_of(layout_.gate_count)),
        bias_sums_(rows_, width_) {}

  void allocate(Arena& arena) {
    if (pass_.arguments.d_x.given()) d_inputs_.allocate(arena, pass_.recording.inputs.count, rows_, layout_.inputs);
    if (!pass_.arguments.d_weights.kernel.given()) return;
    staged_ = take_matrix<float>(arena, max_of(layout_.inputs, layout_.units), width_);
    bias_sums_.allocate(arena);
  }

  void run(const CellWeights& weights) const {
    const Recording& recording = pass_.recording;
    const RnnWeights<float>& d = pass_.arguments.d_weights;
    if (pass_.arguments.d_x.given()) write_d_x(weights.kernel);
    if (!d.kernel.given()) return;
    add_kernel_gradient({&recording.inputs, 1}, pass_.d_sums, d.kernel);
    add_kernel_gradient(recording.recurrent, pass_.d_products, d.recurrent_kernel);
    const StoredRows unrounded_d_sums{columns_of_gates(layout_, recording.records, layout_.all_gates())};
    if (d.bias.given()) bias_sums_.add(call_, unrounded_d_sums, d.bias);
    if (d.recurrent_bias.given()) bias_sums_.add(call_, pass_.d_products, d.recurrent_bias);
  }

 private:
  void write_d_x(const OperandMatrix& kernel) const {
    const Operands& inputs = pass_.recording.inputs;
    for (int i = 0; i < inputs.count; ++i) {
      blas_.multiply({.a = columns_of_gates(layout_, pass_.d_sums, inputs.items[i].gates),
                      .b = columns_of_gates(layout_, kernel, inputs.items[i].gates),
                      .out = d_inputs_.items[i],
                      .transpose_b = true});
    }
    const SumInputGradients<T> sum{.operands = inputs, .gradients = d_inputs_, .d_x = pass_.arguments.d_x};
    for_fragments(call_, rows_, layout_.inputs, sum);
  }

  /// It goes through scratch, since a failed check stops our kernels but not cuBLAS.
  void add_kernel_gradient(std::span<const Operands> stages, const OperandMatrix& d_products,
                           MatrixView<float> gradient) const {
    const MatrixView<float> staged(staged_.data(), gradient.rows(), width_, staged_.row_stride());
    for (const Operands& operands : stages) {
      for (const Operand& operand : operands) {
        blas_.multiply({.a = operand.values,
                        .b = columns_of_gates(layout_, d_products, operand.gates),
                        .out = columns_of_gates(layout_, staged, operand.gates),
                        .transpose_a = true});
      }
    }
    for_fragments(call_, gradient.rows(), width_, AddMatrix{.term = staged, .sum = gradient});
  }

  Call& call_;
  const Blas& blas_;
  const BackwardPass<T>& pass_;
  const Layout& layout_;
  Index rows_, width_;
  ColumnSums bias_sums_;
  OperandGradients d_inputs_;
  MatrixView<float> staged_;
};

}  // namespace trainkern::detail::gpu
