#define BUILDS_TEST_KERNELS
#include "kernels/module.hpp"
