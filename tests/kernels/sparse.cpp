#define BUILDS_TEST_KERNELS
#include "kernels/sparse.hpp"
