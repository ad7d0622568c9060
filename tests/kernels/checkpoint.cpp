#define BUILDS_TEST_KERNELS
#include "kernels/checkpoint.hpp"
