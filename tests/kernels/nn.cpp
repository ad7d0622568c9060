#define BUILDS_TEST_KERNELS
#include "kernels/nn.hpp"
