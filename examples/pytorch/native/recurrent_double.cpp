#include "typed_cell.hpp"

namespace trainkern_torch {

std::unique_ptr<Cell> make_double_cell(const CellOptions& options, Tensors weights) {
  return std::make_unique<TypedCell<double>>(options, weights);
}

}  // namespace trainkern_torch
