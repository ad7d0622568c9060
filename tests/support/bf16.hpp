#pragma once

#include <ostream>
#include <vector>

#include "kernels/matmul.hpp"
#include "support/contexts.hpp"
#include "support/matrices.hpp"

namespace trainkern::test {

/// A method of bf16 products, in the CPU's own instructions or through their twin.
struct Bf16Way {
  ProductMethod method;
  Isa isa;
  bool emulated;
};

inline void PrintTo(const Bf16Way& way, std::ostream* stream) {  // NOLINT: GoogleTest's name
  *stream << (way.method == ProductMethod::bf16_pairs ? "pairs_" : "tiles_");
  *stream << (way.emulated ? "emulated_" : "native_") << detail::name_of(way.isa);
}

inline std::vector<Bf16Way> bf16_ways() {
  std::vector<Bf16Way> ways;
  for (const ProductMethod method : {ProductMethod::bf16_pairs, ProductMethod::bf16_tiles}) {
    for (const Isa isa : compiled_isas()) {
      ways.push_back({.method = method, .isa = isa, .emulated = true});
      if (isa == Isa::avx512) ways.push_back({.method = method, .isa = isa, .emulated = false});
    }
  }
  return ways;
}

/// The base of a suite that runs in each way, and skips those that the CPU lacks.
class InEachBf16Way : public testing::TestWithParam<Bf16Way> {
 protected:
  void SetUp() override {
    if (!supported(GetParam().isa)) GTEST_SKIP() << "this CPU has no " << detail::name_of(GetParam().isa);
    if (product_method(context()) != GetParam().method) GTEST_SKIP() << "this CPU does not use that method";
  }

  static Context context(Executor* executor = nullptr, Workspace* workspace = nullptr) {
    Context permitted{
        .executor = executor, .isa = GetParam().isa, .workspace = workspace, .precision = Precision::bf16};
    if (GetParam().emulated) return emulate(GetParam().method, permitted);
#if defined(TRAINKERN_DETAIL_X86)
    // Intel's CPUs have the instructions for pairs too, though they would not choose them.
    if (GetParam().method == ProductMethod::bf16_pairs && __builtin_cpu_supports("avx512bf16"))
      permitted.emulation = &detail::bf16_pairs<detail::NativeBf16>;
#endif
    return permitted;
  }
};

inline Matrix<float> rounded_to_bf16(const Matrix<float>& matrix) {
  return converted<float>(converted<Eigen::bfloat16>(matrix));
}

}  // namespace trainkern::test

/// Declares a suite whose TEST_Ps run with each method of bf16 products, on each instruction set.
#define BF16_SUITE(Suite)                                                               \
  using Suite = trainkern::test::InEachBf16Way;                                         \
  INSTANTIATE_TEST_SUITE_P(Way, Suite, testing::ValuesIn(trainkern::test::bf16_ways()), \
                           testing::PrintToStringParamName())
