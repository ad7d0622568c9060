#define BUILDS_TEST_KERNELS
#include "kernels/matmul.hpp"
