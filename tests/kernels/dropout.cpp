#define BUILDS_TEST_KERNELS
#include "kernels/dropout.hpp"
