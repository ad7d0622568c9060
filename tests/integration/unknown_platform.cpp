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

int main() { return trainkern::best_isa() == trainkern::Isa::portable && learns() ? 0 : 1; }
