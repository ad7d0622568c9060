#define BUILDS_TEST_KERNELS
#include "kernels/crc.hpp"
