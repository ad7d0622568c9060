#define BUILDS_TEST_KERNELS
#include "kernels/rnn.hpp"
