#define BUILDS_TEST_KERNELS
#include "kernels/rnn.hpp"

namespace trainkern::test {
struct EmulatedPairs {};
}  // namespace trainkern::test

#define TRAINKERN_DETAIL_KERNEL "kernels/emulated_pairs.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::test {

detail::OperandFormat emulated_pairs() { return detail::format_of<true>(detail::block_kernel<float, EmulatedPairs>); }

template <class T>
void SkippingCall<T>::run(const Context& context) const {
  using namespace detail;
  FusedCell<float> cell;
  const auto set_weights = [&]<class Equations>(Equations /*cell*/) {
    const Layout layout{Equations::wiring(options), weights.kernel.rows(), weights.recurrent_kernel.rows(), 0, options};
    cell.set_weights<Equations>(layout, weights, format, context);
  };
  is_lstm ? set_weights(LstmEquations{}) : set_weights(GruEquations{});
  cell.always_skips = true;

  Recording<float> tape;
  Workspace workspace;
  FusedForward<T>(cell, forward, forward.training ? &tape : nullptr, context).run(workspace);
  if (forward.training) FusedBackward<T>(cell, backward, tape, context).run(workspace);
}

template struct SkippingCall<float>;
template struct SkippingCall<Eigen::bfloat16>;

}  // namespace trainkern::test
