#pragma once

#include <trainkern/rnn.hpp>

#include "kernels/instance.hpp"

namespace trainkern {

TEST_KERNEL(class RnnCell<double, detail::LstmEquations>);
TEST_KERNEL(class RnnCell<double, detail::GruEquations>);
TEST_KERNEL(class RnnCell<Eigen::bfloat16, detail::LstmEquations>);
TEST_KERNEL(class RnnCell<Eigen::bfloat16, detail::GruEquations>);
TEST_KERNEL(detail::OperandFormat detail::operand_format<Eigen::bfloat16>(Isa));

namespace test {

/// A cell on the fused backend that skips wherever there is a mask, with operands of any format.
template <class T>
struct SkippingCall {
  bool is_lstm;
  RnnOptions options;
  detail::OperandFormat format;
  RnnWeights<const float> weights;
  RnnForward<T> forward;
  RnnBackward<T> backward;  // in training

  void run(const Context& context) const;
};

/// Pairs of bfloat16, multiplied as AVX-512 BF16 does, on any CPU.
detail::OperandFormat emulated_pairs();

}  // namespace test
}  // namespace trainkern
