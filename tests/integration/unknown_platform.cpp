// Hides the compiler or the CPU from the library. The system's headers and Eigen, which cannot do without
// them, come first.

#include <Eigen/Core>

#include "standard_headers.hpp"

#if defined(UNKNOWN_COMPILER)
#undef __GNUC__
#undef __clang__
#elif defined(UNKNOWN_CPU)
#undef __x86_64__
#undef __aarch64__
#endif

#include "consumer/trainer.hpp"

namespace tk = trainkern;

namespace {

bool multiplies() {
  const tk::Matrix<float> a = tk::Matrix<float>::Random(13, 37), b = tk::Matrix<float>::Random(37, 21);
  tk::Matrix<float> out(13, 21);
  tk::matmul(a, b, out);
  return out.isApprox(a.lazyProduct(b));
}

/// The first block of Philox4x32-10 for a key and a counter of zeros is published.
bool draws_the_known_mask() {
  constexpr std::array values{0xe8d5, 0x6627, 0xc58d, 0xe169, 0xac4c, 0xbc57, 0xdbd8, 0x9b00};
  std::array<Eigen::half, values.size()> x;
  x.fill(Eigen::half(1.5F));
  const tk::MatrixView<Eigen::half> row(x.data(), 1, x.size());
  tk::dropout(row, row, {.rate = 0.75, .key = {0, 0}});
  return std::equal(values.begin(), values.end(), x.begin(), [](int value, Eigen::half out) {
    return static_cast<float>(out) == (value < 0xc000 ? 0.0F : 6.0F);
  });
}

bool fused_agrees_with_standard() {
  const tk::Matrix<float> x = tk::Matrix<float>::Random(12, 7);
  const auto output = [&](tk::Backend backend) {
    tk::Lstm<float> lstm(7, 9, tk::SeedGenerator(1), {.backend = backend});
    tk::Matrix<float> y(12, 9);
    lstm.forward({.x = tk::time_major(x, 3), .y = tk::time_major(y, 3)});
    return y;
  };
  return output(tk::Backend::fused).isApprox(output(tk::Backend::standard));
}

}  // namespace

int main() {
  const bool right = multiplies() && draws_the_known_mask() && fused_agrees_with_standard() && learns();
  return tk::best_isa() == tk::Isa::portable && right ? 0 : 1;
}
