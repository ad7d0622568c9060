#include "single_step.hpp"
#include "typed_cell.hpp"

namespace trainkern_torch {

std::unique_ptr<Cell> make_float_cell(const CellOptions& options, Tensors weights) {
  return std::make_unique<TypedCell<float>>(options, weights);
}

std::unique_ptr<Tape> run_step(const CellOptions& options, Tensors weights, const ForwardTensors& tensors,
                               bool keeps_tape) {
  if (options.kind == CellKind::layer_norm_lstm || tensors.lengths.given())
    throw tk::Error("trainkern_torch: run_step takes neither lengths nor layer norms");
  auto step = std::make_unique<SingleStep>(options, weights, tensors, keeps_tape);
  if (!keeps_tape) return nullptr;
  return step;
}

}  // namespace trainkern_torch
