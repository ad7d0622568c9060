#pragma once

// What a forward pass leaves on the device. Every matrix has the row `step * batch + sample`.

#include <cstddef>
#include <cstdint>
#include <span>

#include "trainkern/matmul/cuda/operand.hpp"
#include "trainkern/rnn/cuda/arguments.hpp"
#include "trainkern/rnn/tape.hpp"

namespace trainkern {
namespace detail::gpu {

/// The left operand of the product of some gates, as their mask leaves it. It is zeros at a padded step.
struct Operand {
  Gates gates = {};
  Gate wiring = {};  // of the first of them
  MaskRows mask = {};
  OperandMatrix values = {};
};

/// One for all the gates, or one for each gate with a mask of its own.
struct Operands {
  int count = 0;
  Operand items[max_gates] = {};

  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE const Operand* begin() const { return items; }
  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE const Operand* end() const { return items + count; }
};

struct Recording {
  Index steps = 0, batch = 0;
  Visit* visits = nullptr;
  MatrixView<float> records = {};  // the blocks that the Layout describes
  Operands inputs = {};
  Operands recurrent[max_stages] = {};
  int* stopped = nullptr;  // whether bad lengths stopped the forward; null if it had none

  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE Index row(Index t, Index sample) const { return t * batch + sample; }

  /// The rows of one step.
  [[nodiscard]] OperandMatrix step_of(const OperandMatrix& matrix, Index t) const {
    return matrix.block({row(t, 0), row(t + 1, 0)}, {0, matrix.cols});
  }
};

/// The columns of some gates.
template <class T>
MatrixView<T> columns_of_gates(const Layout& layout, const MatrixView<T>& matrix, Gates gates) {
  return columns_of(matrix, {layout.offset_of(gates.begin), layout.offset_of(gates.end)});
}
inline OperandMatrix columns_of_gates(const Layout& layout, const OperandMatrix& matrix, Gates gates) {
  return matrix.block({0, matrix.rows}, {layout.offset_of(gates.begin), layout.offset_of(gates.end)});
}

/// Lays a Recording out, with copies of the masks, so that the caller may draw those again before the backward.
class Recorder {
 public:
  using Masks = std::span<const cuda::DropoutMask>;

  Recorder(const Layout& layout, Format format, Index steps, Index batch, Masks input_masks, Masks recurrent_masks)
      : layout_(layout),
        format_(format),
        steps_(steps),
        batch_(batch),
        input_{input_masks},
        recurrent_{recurrent_masks} {}

  Recording allocate(Arena& arena) {
    Recording recording{.steps = steps_, .batch = batch_};
    const Index rows = checked_product("cuda::RnnTape", steps_, batch_);
    recording.visits = arena.take<Visit>(rows);
    recording.records = take_matrix<float>(arena, rows, layout_.input_offset());
    recording.stopped = arena.take<int>(1);
    input_.allocate(arena);
    recurrent_.allocate(arena);
    recording.inputs = operands(arena, layout_.all_gates(), input_, rows, layout_.inputs);
    for (int s = 0; s < layout_.stage_count; ++s)
      recording.recurrent[s] = operands(arena, layout_.stage(s).gates, recurrent_, rows, layout_.units);
    return recording;
  }

  void copy_masks(const Call& call) const {
    input_.copy(call);
    recurrent_.copy(call);
  }

 private:
  struct MaskCopies {
    Masks originals;
    std::byte* words[max_gates] = {};

    void allocate(Arena& arena) {
      for (std::size_t i = 0; i < originals.size(); ++i)
        words[i] = arena.take<std::byte>(MaskAccess::bytes(originals[i]));
    }
    void copy(const Call& call) const {
      for (std::size_t i = 0; i < originals.size(); ++i)
        call.copy_bytes(words[i], MaskAccess::rows(originals[i]).words, MaskAccess::bytes(originals[i]));
    }
    [[nodiscard]] MaskRows of(const cuda::DropoutMask* original) const {
      if (original == nullptr) return {};
      MaskRows rows = MaskAccess::rows(*original);
      rows.words = reinterpret_cast<const std::uint32_t*>(words[original - originals.data()]);
      return rows;
    }
  };

  Operands operands(Arena& arena, Gates all, const MaskCopies& masks, Index rows, Index cols) const {
    Operands operands;
    for_each_mask(all, masks.originals, [&](Gates gates, const cuda::DropoutMask* mask) {
      operands.items[operands.count++] = Operand{.gates = gates,
                                                 .wiring = layout_.gate(gates.begin),
                                                 .mask = masks.of(mask),
                                                 .values = OperandMatrix::take(arena, format_, rows, cols)};
    });
    return operands;
  }

  const Layout& layout_;
  Format format_;
  Index steps_, batch_;
  MaskCopies input_, recurrent_;
};

}  // namespace detail::gpu

namespace cuda {

/// As the host's, in device memory. It moves but does not copy, and must outlive the graphs that use it.
template <class T>
class RnnTape {
 public:
  [[nodiscard]] bool empty() const { return weights_.token == nullptr; }
  [[nodiscard]] Index steps() const { return recording_.steps; }
  [[nodiscard]] Index batch() const { return recording_.batch; }
  [[nodiscard]] Index bytes() const { return memory_.bytes(); }

 private:
  template <class, class>
  friend class RnnCell;
  detail::Snapshot weights_;
  detail::gpu::Recording recording_;
  detail::gpu::GrowingMemory memory_;
};

}  // namespace cuda
}  // namespace trainkern
