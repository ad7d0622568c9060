#define BUILDS_TEST_KERNELS
#include "kernels/rnn.hpp"

namespace trainkern::test {
namespace {

template <class Equations>
void fuse(detail::PackedCell<float>& cell) {
  using namespace detail;
  const Index lanes = cell.multiplier.tiling().lanes;
  cell.plan = FusedPlanner::plan(Equations::wiring(cell.options), *cell.shape, lanes, GateLayout::apart);
  cell.equations = {gate_kernel<Equations, Pass::forward>, gate_kernel<Equations, Pass::backward>};
}

}  // namespace

template <class T>
void ForcedCall<T>::run(const Context& context) const {
  using namespace detail;
  using C = Compute<T>;
  PackedCell<C> cell;
  cell.shape = &graph.shape;
  cell.options = options;
  cell.multiplier = Multiplier<C>(context);
  cell.always_skips = true;
  cell.plan = compile(graph, cell.multiplier.tiling().lanes);
  cell.equations = program_kernels<C, Repertoire::whole>();
  if constexpr (std::is_same_v<C, float>) {
    if (equations == Equations::lstm) fuse<LstmEquations>(cell);
    if (equations == Equations::gru) fuse<GruEquations>(cell);
  }
  cell.make_room();
  cell.pack({graph.shape, weights}, context);

  Recording<C> tape;
  Workspace workspace;
  if (!forward.training) return CellForward<T>(cell, forward, {}, nullptr, context).run(workspace);
  CellForward<T>(cell, forward, {.input = forward.input_masks, .recurrent = forward.recurrent_masks}, &tape, context)
      .run(workspace);
  CellBackward<T>(cell, backward, tape, context).run(workspace);
}

template struct ForcedCall<float>;
template struct ForcedCall<double>;
template struct ForcedCall<Eigen::bfloat16>;

double plain_dot(const double* a, const double* b, Index size) {
  double sum = 0;
  for (Index i = 0; i < size; ++i) sum += a[i] * b[i];
  return sum;
}

void plain_add_scaled(double* to, const double* from, double factor, Index size) {
  for (Index i = 0; i < size; ++i) to[i] += factor * from[i];
}

}  // namespace trainkern::test
