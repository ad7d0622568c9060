// Dropout against NumPy's masks and PyTorch's results.

#include "dropout/plain.hpp"
#include "support/case_options.hpp"

namespace trainkern::test {
namespace {

ISA_SUITE(DropoutReference);

TEST_P(DropoutReference, MasksAreEqual) {
  for (const ReferenceCase& c : reference_cases("dropout_mask")) {
    const DropoutMask mask(c.integer("rows"), c.integer("cols"), dropout_of_case(c), context());
    EXPECT_TRUE(same_bits(kept_of(mask), c.matrix<bool>("expected.kept"))) << c.name();
  }
}

template <class X>
void expect_pytorch_results(const ReferenceCase& c, const Context& context, double tolerance, double rounding) {
  using C = Compute<X>;
  const Index rows = c.integer("rows"), cols = c.integer("cols");
  const Matrix<X> bias = c.has("bias") ? c.matrix<X>("bias") : Matrix<X>();
  Matrix<C> out = nans<C>(rows, cols), d_bias = Matrix<C>::Zero(1, cols);
  Matrix<X> d_x = nans<X>(rows, cols);
  bias_dropout_add(c.matrix<X>("x"), c.has("bias") ? VectorView<const X>(bias) : VectorView<const X>(),
                   c.matrix<C>("residual"), out, dropout_of_case(c), context);
  bias_dropout_add_backward(c.matrix<C>("d_out"), d_x, d_bias, dropout_of_case(c), context);
  EXPECT_TRUE(close(out, c.matrix("expected.out"), tolerance));
  EXPECT_TRUE(close(d_x, c.matrix("expected.d_x"), tolerance + rounding));
  if (c.has("bias")) {
    EXPECT_TRUE(close(d_bias, c.matrix("expected.d_bias"), tolerance));
  }
}

TEST_P(DropoutReference, BiasDropoutAddGivesTheResultsOfPyTorch) {
  for (const ReferenceCase& c : reference_cases("bias_dropout_add")) {
    SCOPED_TRACE(c.name());
    expect_pytorch_results<float>(c, context(), 2e-6, 0);
    expect_pytorch_results<double>(c, context(), 1e-13, 0);
    if (c.text("x_dtype") == "bfloat16") expect_pytorch_results<Eigen::bfloat16>(c, context(), 2e-6, 0x1p-8);
    if (c.text("x_dtype") == "float16") expect_pytorch_results<Eigen::half>(c, context(), 2e-6, 0x1p-11);
  }
}

}  // namespace
}  // namespace trainkern::test
